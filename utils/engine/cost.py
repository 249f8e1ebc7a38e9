"""What a method costs, as in the paper's Table 10, but measured: nets, memory, passes in a step, and FLOPs."""

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from backbone import MammothBackbone
from datasets.utils.loader import Batch
from models.utils.continual_model import ContinualModel
from utils.buffer import Buffer
from utils.engine.flops import FlopCount, StepFlops
from utils.engine.peak_memory import peak_bytes
from utils.engine.state import reachable

if TYPE_CHECKING:
    from utils.engine.steps import Steps


def networks(model: ContinualModel) -> list[nn.Module]:
    """The outermost backbones that the model holds."""
    nets = [module for module in model.modules() if isinstance(module, MammothBackbone) or module is model.net]
    return [net for net in nets if not any(other is not net and net in other.modules() for other in nets)]


def _storages(*roots: Any, skip: tuple[Any, ...] = ()) -> dict[int, int]:
    """The bytes at each address."""
    tensors = [value for value in reachable(roots, skip) if isinstance(value, Tensor)]
    return {tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in tensors}


def memory(model: ContinualModel) -> dict[str, int]:
    """What the method keeps between steps. The total includes optimiser state and values stored per image."""
    data = model.dataset.train_loader.dataset
    extras = [getattr(data, name) for name in data.extra_return_fields]
    nets, buffers = networks(model), [module for module in model.modules() if isinstance(module, Buffer)]
    of_nets, of_buffers = _storages(*nets), _storages(*buffers)
    others = _storages(model, *extras, skip=(model.dataset, model.dataset.train_loader, *nets, *buffers))
    return {
        "parameters": sum(parameter.numel() for parameter in model.net.parameters()),
        "networks": len(nets),
        "model_bytes": sum(of_nets.values()),
        "buffer_bytes": sum(of_buffers.values()),
        "total_bytes": sum((of_nets | of_buffers | others).values()),
    }


@contextmanager
def counting(model: ContinualModel, cost: dict[str, Any]) -> Iterator[None]:
    """Add all work inside, such as a hook's, to a result's `cost`."""
    if not cost:
        cost["training_flops"] = 0
    with FlopCount() as count:
        yield
    _add(model, cost, count.total)


def _add(model: ContinualModel, cost: dict[str, Any], flops: int) -> None:
    if "training_flops" in cost:  # not in a run that an earlier release began: a part must not pass for the whole
        cost["training_flops"] += flops
    if peak := peak_bytes(model.device):
        cost["peak_memory_bytes"] = max(cost.get("peak_memory_bytes", 0), peak)


class PassCounter:
    """Watches an epoch's steps. It adds their FLOPs to `cost`, and keeps there the forward passes of the costliest."""

    def __init__(self, cost: dict[str, Any]) -> None:
        self.cost, self.passes, self.images = cost, 0, 0
        self.calls: list[Hashable] = []  # of the nets, in this step
        self.flops = StepFlops()

    @contextmanager
    def watching(self, model: ContinualModel) -> Iterator[None]:
        def count(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            x = args[0] if args else kwargs["x"]
            self.passes += len(kwargs.get("segments") or [None])
            self.images += len(x)
            self.calls.append((getattr(x, "shape", None), kwargs.get("returnt"), torch.is_grad_enabled()))

        with ExitStack() as hooks:
            for net in networks(model):
                hooks.enter_context(net.register_forward_pre_hook(count, with_kwargs=True))
            yield
        _add(model, self.cost, self.flops.total())

    def take(self, step: "Steps", batch: Batch) -> Any:
        """`step(batch)`, as one of the watched steps."""
        key, flops = (batch[0].shape, repr(step.model.step_phase())), None
        if self.flops.must_count(key):
            with FlopCount() as count:
                loss = step(batch)
            flops = count.total
        else:
            loss = step(batch)
        if step.replayed:
            self.flops.add_replay(key)
        else:
            self.flops.add(key, tuple(self.calls), self.images, flops)
        self.end_step()
        return loss

    def end_step(self) -> None:
        for name, value in (("passes_per_step", self.passes), ("images_per_step", self.images)):
            self.cost[name] = max(self.cost.get(name, 0), value)
        self.passes = self.images = 0
        self.calls.clear()
