"""What k-WTA costs on a trained net: against ReLU at --kw 0.7, 0.8 and 0.9, and against the kthvalue form at 0.3.

    python benchmarks/kwta.py [--checkpoint RUN_FOLDER [--base_path DATA]]

A step is the forward and backward pass of 64 images, always with the same weights. Without a checkpoint, the net is
first trained briefly on synthetic images. With --base_path, the images are those of the checkpoint's dataset.
"""

import copy
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from backbone import ops
from backbone.kernels import load_kernels
from backbone.ResNet18 import BasicBlock
from benchmarks import timing
from benchmarks.workload import KthValue, SyntheticCifar100, as_in_a_run, endless_steps, last_task
from datasets.utils.continual_dataset import ContinualDataset
from utils.engine.acceleration import StepPath
from utils.errors import Refusal
from utils.experiments.trained import open_trained
from utils.flag_types import non_negative_int

IMAGES, SHARES, SMALL_SHARE = 64, (0.7, 0.8, 0.9), 0.3


def trained_net(args: Namespace) -> tuple[nn.Module, ContinualDataset]:
    """The net, and a dataset that is in a task."""
    if args.checkpoint:
        with open_trained(args.checkpoint, str(args.device), args.base_path) as trained:
            dataset = trained.dataset if args.base_path else SyntheticCifar100(trained.dataset.args)
            dataset.start_task(trained.dataset.c_task if args.base_path else dataset.args.n_tasks - 1)
            return trained.model.net, dataset
    model = last_task(args.device, "--model", "sgd", "--backbone", "resnet18_kwta", "--num_filters", args.num_filters)
    for _ in zip(range(args.train_steps), endless_steps(model, StepPath(False)), strict=False):
        pass
    return model.net, model.dataset


def with_activation(net: nn.Module, share: float | None) -> nn.Module:
    """A copy whose blocks have k-WTA with this share, or else ReLU."""
    net = copy.deepcopy(net).train()
    for block in (module for module in net.modules() if isinstance(module, BasicBlock)):
        block.act1, block.act2 = (ops.KWinners(share) if share else ops.ReLU() for _ in range(2))
    return net


def activation_inputs(net: nn.Module, images: Tensor) -> list[tuple[Any, Tensor]]:
    """Each k-WTA of the net, and what it is given."""
    calls: list[tuple[Any, Tensor]] = []
    net = copy.deepcopy(net)
    for module in net.modules():
        if isinstance(module, ops.KWinners):
            module.register_forward_pre_hook(lambda winners, inputs: calls.append((winners, inputs[0])))
    with torch.no_grad():
        net(images)
    return calls


def crowded_share(net: nn.Module, images: Tensor) -> str:
    """Of the values that go through k-WTA, those in pixels with at least k positive ones, which need a selection."""
    calls = activation_inputs(net, images)
    crowded = sum(int(((x > 0).sum(1) >= winners.k(x.shape[1])).sum()) * x.shape[1] for winners, x in calls)
    return f"{crowded / sum(x.numel() for _, x in calls):.2%}" if calls else ""


def whole_net(net: nn.Module, images: Tensor, labels: Tensor) -> Callable[[], Any]:
    return lambda: torch.autograd.grad(F.cross_entropy(net(images), labels), list(net.parameters()))


def activations_alone(net: nn.Module, images: Tensor) -> Callable[[], None]:
    calls = [(winners.k(x.shape[1]), x.requires_grad_()) for winners, x in activation_inputs(net, images)]

    def step() -> None:
        for k, x in calls:
            torch.autograd.grad(ops.k_winners(x, k), x, x.detach())

    return step


def compare(net: nn.Module, dataset: ContinualDataset, args: Namespace) -> None:
    data, kernels = dataset.train_loader.dataset, load_kernels(args.device)
    images, labels = data.batch(torch.randint(len(data), (IMAGES,)).to(args.device))[:2]
    labels = labels % net.get_parameter("classifier.bias").numel()

    def contender(step: Callable[[], Any], kernels: ops.Kernels = kernels) -> timing.Contender:
        return timing.timed(ops.execution(kernels=kernels)(step), min(args.steps, timing.EAGER_STEPS), args.device)

    nets = {f"k-WTA {share}" if share else "ReLU": with_activation(net, share) for share in (None, *SHARES)}
    steps = {name: contender(whole_net(one, images, labels)) for name, one in nets.items()}
    crowded = {name: crowded_share(one, images) for name, one in nets.items()}
    timing.print_ratios(timing.interleave(steps, 0.7 * args.seconds), needs_a_selection=crowded)

    sparse = with_activation(net, SMALL_SHARE)
    print(f"At {SMALL_SHARE}, {crowded_share(sparse, images)} of the values need a selection.\n")
    parts = {"whole net": whole_net(sparse, images, labels), "activations alone": activations_alone(sparse, images)}
    for part, step in parts.items():
        forms = {f"kthvalue, {part}": contender(step, KthValue(kernels)), f"ours, {part}": contender(step)}
        timing.print_ratios(timing.interleave(forms, 0.15 * args.seconds))


def main(argv: Sequence[str] | None = None) -> None:
    parser = timing.make_parser(__doc__, seconds=50)
    parser.add_argument("--checkpoint", type=Path, help="a run with a ResNet: its folder or its checkpoint")
    parser.add_argument("--base_path", help="where the checkpoint's dataset is (default: synthetic images)")
    parser.add_argument("--train_steps", type=non_negative_int, default=60, help="without a checkpoint (default: 60)")
    args = timing.parse(parser, argv)
    try:
        with as_in_a_run(args.device) as path:
            if path.kernels is None:
                raise Refusal(f"there are no kernels to time on {args.device}")
            compare(*trained_net(args), args)
    except Refusal as refusal:
        parser.error(str(refusal))


if __name__ == "__main__":
    main()
