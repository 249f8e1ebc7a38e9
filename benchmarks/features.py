"""The first pass of a frozen net over a dataset, beside a plain timm loop over the same images.

    python benchmarks/features.py [--backbone timm/resnet18.a1_in1k] [--images 256] [--bf16] [--int16] [--cpu_time]

The images have 32 pixels, as in CIFAR. The plain loop is timm's own transform on PIL images, a DataLoader without
workers and the model in inference mode. Our pass includes hashing the images and writing the cache.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmarks import timing
from benchmarks.synthetic import make_images
from datasets.seq_cifar10 import SequentialCIFAR10
from datasets.utils.source import Source, Split, make_source
from utils.engine.acceleration import accelerated
from utils.engine.feature_cache import CPU_BATCH, cache_features
from utils.experiments.building import build_model
from utils.experiments.configuration import resolve
from utils.experiments.pretrained import pretrained_weights
from utils.flag_types import non_negative_float, positive_int


class OneClass(SequentialCIFAR10):
    """As many training images as a batch holds, and one to test on."""

    def load(self) -> Source:
        return make_source(Split(*make_images([self.args.batch_size - 1])), Split(*make_images([1], 1)), ["class"])


class Plain(torch.utils.data.Dataset):
    """What a user of timm would write."""

    def __init__(self, args: argparse.Namespace, source: Source) -> None:
        self.images, self.device = [*source.train.images, *source.test.images], args.device
        name = args.backbone.removeprefix("timm/")
        self.model = timm.create_model(name, num_classes=0).to(self.device).eval()
        self.transform = timm.data.create_transform(**timm.data.resolve_model_data_config(self.model))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> torch.Tensor:
        return self.transform(Image.fromarray(self.images[index]))

    @torch.inference_mode()
    def features(self, batch_size: int) -> torch.Tensor:
        return torch.cat([self.model(batch.to(self.device)) for batch in DataLoader(self, batch_size)]).cpu()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--backbone", default="timm/resnet18.a1_in1k", help="a model of timm, by name (default: %(default)s)")
    add("--images", type=positive_int, default=256, help="in one pass (default: %(default)s)")
    add("--device", default="auto", help="cpu, cuda, ... (default: the best one present)")
    add("--seconds", type=non_negative_float, default=60, help="time rounds for this long (default: %(default)s)")
    add("--bf16", action="store_true", help="also time our pass in bfloat16")
    add("--int16", action="store_true", help="also time our pass in 16-bit integers")
    add("--cpu_time", action="store_true", help="count the process's CPU time, for a machine that has other work")
    parser.set_defaults(steps=1)
    options = timing.parse(parser, argv)
    flags = f"--model simplecil --dataset seq-cifar10 --n_tasks 1 --non_verbose --batch_size {options.images}"
    args = resolve([*flags.split(), "--backbone", options.backbone, "--device", str(options.device)]).args
    dataset = OneClass(args)
    net = build_model(args, dataset)[0].net
    pretrained_weights(args)
    plain = Plain(args, dataset.source)

    def timed(work: Callable[[], Any]) -> timing.Contender:
        def turn() -> float:
            clock = time.process_time if options.cpu_time else lambda: timing.clock(options.device)
            start = clock()
            work()
            return (clock() - start) / options.images

        return turn

    with tempfile.TemporaryDirectory() as folder:

        def first_pass(precision: str) -> None:
            args.cache_path, args.precision = tempfile.mkdtemp(dir=folder), precision
            with accelerated(options.device, precision, fast=True):
                cache_features(net, dataset)

        contenders = {
            "plain timm, batch 64": timed(lambda: plain.features(64)),
            f"plain timm, batch {CPU_BATCH}": timed(lambda: plain.features(CPU_BATCH)),
            "first pass": timed(lambda: first_pass("fp32")),
            **({"first pass, bfloat16": timed(lambda: first_pass("bf16"))} if options.bf16 else {}),
            **({"first pass, int16": timed(lambda: first_pass("int16"))} if options.int16 else {}),
            "from the cache": timed(lambda: cache_features(net, dataset)),
        }
        print(f"{options.backbone}; a step is one image.\n")
        timing.print_ratios(timing.interleave(contenders, options.seconds))


if __name__ == "__main__":
    main()
