"""Domain-IL on a user's own images: `<domain>/<class>/`."""

from argparse import Namespace
from collections.abc import Sequence

from datasets import register_dataset
from datasets.seq_folder import FolderDataset
from datasets.utils.domains import domain_folders, find_domains, with_domains
from datasets.utils.source import Source


@register_dataset("domain-folder")
class DomainFolder(FolderDataset):
    """Domain-IL on your own images under --data_dir/<domain>/<class>/, one task per domain."""

    SETTING = "domain-il"
    CONTENT = "one folder per domain, each with one folder per class"

    @classmethod
    def list_classes(cls, args: Namespace) -> Sequence[str]:
        return find_domains(cls.data_dir(args), cls.on_cpu(args).cache_path)[2]

    @classmethod
    def list_domains(cls, args: Namespace) -> Sequence[str]:
        return list(domain_folders(cls.data_dir(args), cls.on_cpu(args).cache_path, []))

    def load(self) -> Source:
        files, domains, classes = find_domains(self.data_dir(self.args), self.cache_path)
        return with_domains(self.decoded(files), domains, classes)
