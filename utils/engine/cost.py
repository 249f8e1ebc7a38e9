"""What a method costs, as in the paper's Table 10, but measured: nets, memory, and passes in a step."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from backbone import MammothBackbone
from models.utils.continual_model import ContinualModel
from utils.buffer import Buffer
from utils.engine.state import reachable


def networks(model: ContinualModel) -> list[nn.Module]:
    """The outermost backbones that the model holds."""
    nets = [module for module in model.modules() if isinstance(module, MammothBackbone) or module is model.net]
    return [net for net in nets if not any(other is not net and net in other.modules() for other in nets)]


def _bytes(*roots: Any, skip: tuple[Any, ...] = ()) -> int:
    tensors = [value for value in reachable(roots, skip) if isinstance(value, Tensor)]
    return sum({tensor.untyped_storage().data_ptr(): tensor.untyped_storage().nbytes() for tensor in tensors}.values())


def memory(model: ContinualModel) -> dict[str, int]:
    """The bytes that the method keeps between steps. The total includes optimiser state and values stored per image."""
    data = model.dataset.train_loader.dataset
    extras = [getattr(data, name) for name in data.extra_return_fields]
    buffers = [module for module in model.modules() if isinstance(module, Buffer)]
    return {
        "networks": len(networks(model)),
        "model_bytes": _bytes(*networks(model)),
        "buffer_bytes": _bytes(*buffers),
        "total_bytes": _bytes(model, *extras, skip=(model.dataset, model.dataset.train_loader)),
    }


class PassCounter:
    """Counts the forward passes of every net, and keeps the costliest step's in `cost`."""

    def __init__(self, cost: dict[str, int]) -> None:
        self.cost, self.passes, self.images = cost, 0, 0

    @contextmanager
    def watching(self, model: ContinualModel) -> Iterator[None]:
        def count(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            self.passes += len(kwargs.get("segments") or [None])
            self.images += len(args[0] if args else kwargs["x"])

        with ExitStack() as hooks:
            for net in networks(model):
                hooks.enter_context(net.register_forward_pre_hook(count, with_kwargs=True))
            yield

    def end_step(self) -> None:
        for name, value in (("passes_per_step", self.passes), ("images_per_step", self.images)):
            self.cost[name] = max(self.cost.get(name, 0), value)
        self.passes = self.images = 0
