"""The names that foreign files import and that our modules lack, or mean otherwise."""

import functools
import importlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from backbone.ResNet18 import ResNet
from datasets.utils.transforms import DeNormalize
from utils.compat import benchmark, buffer, mammoth_dataset
from utils.compat.model_bases import MammothModel, Model2020
from utils.compat.model_flags import ADD_ARGS_2020
from utils.errors import notice

Parameters = Callable[[], Iterable[Tensor]]


def surface(interface: str, text: str) -> dict[str, dict[str, Any]]:
    """By module, what files of that interface get in addition to our names. `text` is their source."""
    if interface == "sarl":
        return {}
    old = interface == "2020"
    dataset = {"ContinualDataset": mammoth_dataset.MammothDataset}
    names: dict[str, dict[str, Any]] = {
        "models.utils.continual_model": {"ContinualModel": Model2020 if old else MammothModel},
        "models.gem": {"store_grad": store_grad, "overwrite_grad": overwrite_grad},
        "models.agem": {"project": project},
        "utils.args": dict(ADD_ARGS_2020) if old else {},
        "utils.batch_norm": {"bn_track_stats": bn_track_stats},
        "utils.buffer": {
            "Buffer": buffer.Buffer2020 if old else buffer.MammothBuffer,
            "fill_buffer": buffer.fill_buffer,
            "icarl_replay": buffer.icarl_replay,
            "reservoir": buffer.reservoir,
        },
        "utils.training": {"evaluate": benchmark.evaluate_tasks},
        "backbone.ResNet18": {"resnet18": resnet18},
        "utils.conf": {
            "warn_once": warn_once,
            "create_seeded_dataloader": create_seeded_dataloader,
            "base_path": mammoth_dataset.base_path,
        },
        "datasets": dataset | {"get_dataset": benchmark.get_dataset},
        "datasets.transforms.denormalization": {"DeNormalize": DeNormalize},
        "datasets.utils": {"set_default_from_args": mammoth_dataset.set_default_from_args},
        "datasets.utils.continual_dataset": {
            **dataset,
            "store_masked_loaders": mammoth_dataset.store_masked_loaders,
            "fix_class_names_order": lambda names, args: names,  # classes are permuted after they are read
        },
    }
    if old and "quadprog" in text:  # the releases' GEM uses it without importing it
        names["builtins"] = {"quadprog": importlib.import_module("quadprog")}
    if "cuda.synchronize" in text and not torch.cuda.is_available():  # LUCIR calls it on any device
        names |= {"torch": {}, "torch.cuda": {"synchronize": lambda device=None: None}}
    return names


def resnet18(nclasses: int | None = None, nf: int = 64, **ours: Any) -> ResNet:
    """With the parameter names of any version of Mammoth."""
    return ResNet(ours.pop("num_classes", nclasses), ours.pop("num_filters", nf), **ours)


def _with_slices(params: Parameters, flat: Tensor, sizes: Sequence[int]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each gradient that exists, with its part of `flat` in its shape."""
    for parameter, part in zip(params(), flat.split([int(size) for size in sizes]), strict=True):
        if parameter.grad is not None:
            yield parameter.grad, part.view(parameter.shape)


@torch.no_grad()
def store_grad(params: Parameters, grads: Tensor, grad_dims: Sequence[int]) -> None:
    """Write the gradients into one vector; zeros where there is none."""
    for gradient, part in _with_slices(params, grads.zero_(), grad_dims):
        part.copy_(gradient)


@torch.no_grad()
def overwrite_grad(params: Parameters, newgrad: Tensor, grad_dims: Sequence[int]) -> None:
    """The inverse of `store_grad`."""
    for gradient, part in _with_slices(params, newgrad.contiguous(), grad_dims):
        gradient.copy_(part)


def project(gxy: Tensor, ger: Tensor) -> Tensor:
    """`gxy` without its component along `ger`."""
    return gxy - ger * (gxy @ ger / (ger @ ger))


@contextmanager
def bn_track_stats(module: nn.Module, condition: bool = True) -> Iterator[None]:
    """Unless `condition` holds, passes inside the block leave BatchNorm's running statistics as they are."""
    norms = [] if condition else [m for m in module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    tracking = [norm for norm in norms if norm.track_running_stats]
    for norm in tracking:
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm in tracking:
            norm.track_running_stats = True


@functools.cache
def _warn(message: str) -> None:
    notice(message)


def warn_once(*words: object) -> None:
    _warn(" ".join(map(str, words)))


def create_seeded_dataloader(args: Any, dataset: Any, non_verbose: bool = False, **options: Any) -> DataLoader:
    """Without workers, so that it draws from the run's global generator, which checkpoints hold."""
    options["num_workers"] = 0
    return DataLoader(dataset, **options)
