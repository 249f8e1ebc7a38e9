"""Users' own Domain-IL data: a folder for each domain, each with the same classes."""

from dataclasses import replace
from pathlib import Path

from datasets.utils.files import children, some
from datasets.utils.image_folder import ImageFiles, check_classes, classes_in, folder_name, split_folders
from datasets.utils.source import Source, Split
from utils.errors import Refusal


def domain_folders(data_dir: Path, cache_path: Path, unused: list[Path]) -> dict[str, list[Path]]:
    """For each domain, in the order of their names, its training and test folder, or its one folder of classes."""
    roots = split_folders(data_dir, unused)
    domains: dict[str, list[Path]] = {}
    for root in roots:
        folders, files = children(root)
        unused += files
        for folder in folders:
            if not cache_path.resolve().is_relative_to(folder.resolve()):
                domains.setdefault(folder_name(folder), []).extend(split_folders(folder, unused))
    if len(domains) < 2:
        raise Refusal(f"{roots[0]} must hold one folder per domain, at least two, and holds {len(domains)}")
    if len(counts := {len(folders): name for name, folders in domains.items()}) > 1 or max(counts) > 2:
        raise Refusal(
            f"the domains of {data_dir} ({some(sorted(counts.values()))}) are not split alike: "
            "give each one training and one test folder, or leave them all unsplit"
        )
    return dict(sorted(domains.items()))


def find_domains(data_dir: Path, cache_path: Path) -> tuple[ImageFiles, list[str], list[str]]:
    """The images, with one label for each class of each domain; the names of the domains; those of the classes."""
    unused: list[Path] = []
    folders = domain_folders(data_dir, cache_path, unused)
    domains = {name: [classes_in(folder, cache_path, unused) for folder in own] for name, own in folders.items()}
    names = sorted({name for splits in domains.values() for name in splits[0]})
    for domain, splits in domains.items():
        if absent := [name for name in names if name not in splits[0]]:
            raise Refusal(f"the domain {folders[domain][0]} lacks class {some(absent)}; every domain needs every class")
        check_classes(splits, folders[domain])
    merged = [
        {f"{domain}/{name}": classes[name] for domain, classes in zip(domains, side, strict=True) for name in names}
        for side in zip(*domains.values(), strict=True)
    ]
    return ImageFiles(data_dir, merged, unused, "domains"), list(domains), names


def with_domains(source: Source, domain_names: list[str], class_names: list[str]) -> Source:
    """The source of `find_domains`' images, with each label taken apart into a domain and a class."""
    count = len(class_names)
    train, test = (Split(s.images, s.labels % count, s.labels // count) for s in (source.train, source.test))
    return replace(source, train=train, test=test, class_names=class_names, domain_names=domain_names)
