"""A user's own images, one folder per class."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from datasets import register_dataset
from datasets.utils.continual_dataset import ContinualDataset
from datasets.utils.image_folder import load_image_folder
from datasets.utils.source import Source
from utils.errors import Refusal
from utils.flag_types import whole


@register_dataset("seq-folder")
class SequentialFolder(ContinualDataset):
    """Your own images under --data_dir, one folder per class."""

    MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's

    @staticmethod
    def get_parser(parser: ArgumentParser) -> ArgumentParser:
        parser.add_argument("--data_dir", help="holds one folder per class, or train/ and test/ that do")
        parser.add_argument("--image_size", type=whole(9, 512), default=32, help="the side that images are resized to")
        return parser

    @classmethod
    def check_args(cls, args: Namespace) -> None:
        if not args.data_dir:
            raise Refusal("--dataset seq-folder needs --data_dir, a folder that holds one folder per class")

    def load(self) -> Source:
        return load_image_folder(Path(self.args.data_dir).expanduser(), self.args.image_size, self.cache_path)
