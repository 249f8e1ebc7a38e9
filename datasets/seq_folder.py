"""A user's own images, one folder per class."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from datasets import register_dataset
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.image_folder import ImageFiles, find_images, load_images
from datasets.utils.source import Source
from utils.errors import Refusal
from utils.flag_types import whole

LIST_FLAGS = ("train_list", "test_list")


class FolderDataset(ContinualDataset):
    """What the benchmarks on image files under --data_dir share."""

    MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's
    CONTENT = "one folder per class"

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = parser.add_argument
        add("--data_dir", help="the folder of your images; docs/data.md shows the layouts")
        add("--image_size", type=whole(9, 512), default=32, help="the side that images are resized to")
        add("--stored_size", type=whole(9, 512), help="the largest side to keep images at (default: --image_size)")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> None:
        cls.data_dir(args)

    @classmethod
    def data_dir(cls, args: Namespace) -> Path:
        if not args.data_dir:
            raise Refusal(f"--dataset {args.dataset} needs --data_dir, a folder that holds {cls.CONTENT}")
        return Path(args.data_dir).expanduser()

    def decoded(self, files: ImageFiles) -> Source:
        """A trained model brings its layout, and then 16-bit images are scaled as they were in its training."""
        stored, bits = getattr(self.args, "stored_size", None), self.layout.bits if "layout" in vars(self) else None
        return load_images(files, stored or self.args.image_size, self.cache_path, bits, enlarge=not stored)


@register_dataset("seq-folder")
class SequentialFolder(FolderDataset):
    """Your own images under --data_dir, one folder per class."""

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        add = FolderDataset.get_parser(parser).add_argument
        add("--train_list", metavar="FILE", help="the training images: a path and, optionally, a label on each line")
        add("--test_list", metavar="FILE", help="the test images, in the same form")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> None:
        super().check_args(args)
        for flag in cls._list_flags(args):
            if (path := Path(getattr(args, flag)).expanduser()).exists():  # otherwise it lies under --data_dir
                setattr(args, flag, str(path.absolute()))

    @classmethod
    def list_classes(cls, args: Namespace) -> Sequence[str]:
        cls.check_args(args)
        return cls.on_cpu(args).find_files().class_names

    @staticmethod
    def _list_flags(args: Namespace) -> list[str]:
        if len(flags := [flag for flag in LIST_FLAGS if getattr(args, flag, None)]) == 1:
            raise Refusal("--train_list and --test_list go together: give both")
        return flags

    def find_files(self) -> ImageFiles:
        folder = self.data_dir(self.args)
        lists = [folder / getattr(self.args, flag) for flag in self._list_flags(self.args)]
        return find_images(folder, self.cache_path, lists)

    def load(self) -> Source:
        return self.decoded(self.find_files())
