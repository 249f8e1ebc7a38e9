"""A strategy of Avalanche as a worker, in the last task of Seq-CIFAR100: our ResNet-18, its own loop and data path."""

import sys
import warnings
from pathlib import Path
from typing import Any

import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.core import SupervisedPlugin
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.supervised import DER, ER_ACE
from PIL import Image
from torchvision import transforms as T

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from backbone.ResNet18 import resnet18
from benchmarks.synthetic import CLASSES, make_images
from benchmarks.timing import Pace
from datasets.utils.continual_dataset import CIFAR10_MEAN, CIFAR10_STD

OLD, BATCH, SLOTS = 80, 32, 200
PLAIN = T.Compose([T.ToTensor(), T.Normalize(CIFAR10_MEAN, CIFAR10_STD)])
AUGMENT = T.Compose([T.RandomCrop(32, 4), T.RandomHorizontalFlip(), PLAIN])


class Images(torch.utils.data.Dataset):
    """Items as torchvision's CIFAR gives them."""

    def __init__(self, per_class: list[int]) -> None:
        self.data, labels = make_images(per_class)
        self.targets = labels.tolist()

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, index: int) -> tuple[Image.Image, int]:
        return Image.fromarray(self.data[index]), self.targets[index]


class Paced(SupervisedPlugin):
    """A step lasts from the end of one iteration to the end of the next, so that it includes making its batch."""

    def __init__(self, pace: Pace) -> None:
        super().__init__()
        self.pace, self.begun, self.images = pace, False, 0

    def before_training_iteration(self, *_: Any, **__: Any) -> None:
        self.images = 0

    def count(self, _: Any, inputs: tuple[torch.Tensor]) -> None:
        self.images += len(inputs[0])

    def after_training_iteration(self, *_: Any, **__: Any) -> None:
        assert self.images == 2 * BATCH, f"a step passed {self.images} images through the net"
        if self.begun:
            self.pace.end_step()
        self.begun = True
        self.pace.begin_step()


def main(method: str, device: str, num_filters: str, steps: str) -> None:
    warnings.simplefilter("ignore")  # of its own deprecations, and of having no logger
    torch.backends.cudnn.benchmark = True  # as in our runs
    train, test = Images([3] * OLD + [96] * (CLASSES - OLD)), Images([1] * CLASSES)
    split = {"n_experiences": 2, "per_exp_classes": {0: OLD}, "task_labels": False, "shuffle": False}
    old, last = nc_benchmark(train, test, train_transform=AUGMENT, eval_transform=PLAIN, **split).train_stream
    net, paced = resnet18(CLASSES, int(num_filters)), Paced(Pace(int(steps), torch.device(device)))
    net.register_forward_pre_hook(paced.count)
    strategy = {"derpp": DER, "er_ace": ER_ACE}[method](
        model=net,
        optimizer=torch.optim.SGD(net.parameters(), 0.03),
        mem_size=SLOTS,
        batch_size_mem=BATCH,
        train_mb_size=BATCH,
        train_epochs=0,  # the earlier classes only have to fill the buffer
        device=device,
        plugins=[paced],
        evaluator=EvaluationPlugin(loggers=[]),
    )
    strategy.train(old)
    assert len(strategy.storage_policy.buffer) == SLOTS
    strategy.train_epochs = sys.maxsize
    strategy.train(last)


if __name__ == "__main__":
    main(*sys.argv[1:])
