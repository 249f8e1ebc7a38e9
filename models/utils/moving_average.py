"""Moving averages of a net's weights: the slow nets of dual-memory methods, and the net of `--average_weights`."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from models.utils.training import Net, evaluating


def averaged_copy(net: Net) -> Net:
    """A copy that takes no gradient. It stays in train mode, as its BatchNorm statistics come from its own passes."""
    return copy.deepcopy(net).requires_grad_(False).train()


@torch.no_grad()
def move_toward(targets: Iterable[Tensor], sources: Iterable[Tensor], weight: Tensor | float) -> None:
    """target ← target + weight · (source − target). A weight on an accelerator is not read back."""
    targets, sources = list(targets), list(sources)
    if isinstance(weight, Tensor) and not weight.is_cpu:
        torch._foreach_lerp_(targets, sources, [weight] * len(targets))
    elif weight:
        torch._foreach_lerp_(targets, sources, float(weight))


def update_average(average: nn.Module, net: nn.Module, step: Tensor, decay: float, probability: float) -> None:
    """With that probability, θ_E ← a·θ_E + (1 − a)·θ, where a = min(1 − 1/(step + 1), decay). Steps count from 1."""
    weight = (1 / (step + 1)).clamp(min=1 - decay) * (torch.rand((), device=step.device) < probability)
    move_toward(average.parameters(), net.parameters(), weight)


class WeightAverage(nn.Module):
    """After step n, θ̄ ← θ̄ + max(1 − decay, 2/(n + 1)) · (θ − θ̄), for parameters and running statistics alike."""

    def __init__(self, net: nn.Module, decay: float, device: torch.device) -> None:
        super().__init__()
        self.net, self.decay = averaged_copy(net), decay
        self.steps = torch.zeros((), dtype=torch.long, device=device)

    def update(self, net: nn.Module) -> None:
        self.steps += 1
        move_toward(_values(self.net), _values(net), (2 / (self.steps + 1)).clamp(min=1 - self.decay))

    def match_layers(self, net: nn.Module) -> None:
        """Follow a net whose layers were replaced, as by a larger head. Tensors that still fit keep their average."""
        if _layout(net) != _layout(self.net):
            old, self.net = self.net.state_dict(), averaged_copy(net)
            new = self.net.state_dict()
            self.net.load_state_dict({k: old[k] if k in old and old[k].shape == v.shape else v for k, v in new.items()})

    @contextmanager
    def adopting_changes(self, model: nn.Module) -> Iterator[None]:
        """Parameters of `model.net` that the block changes, as by correcting the head, are copied into the average."""
        before = {name: p.detach().clone() for name, p in model.get_submodule("net").named_parameters()}
        yield
        net = model.get_submodule("net")
        self.match_layers(net)
        changed = {name: p for name, p in net.named_parameters() if not (name in before and p.equal(before[name]))}
        self.net.load_state_dict(changed, strict=False)

    def estimate_statistics(self, net: nn.Module, batches: Iterable[Tensor]) -> None:
        """Set BatchNorm's running statistics to their means over the batches, but in layers that `net` keeps frozen."""
        pairs = zip(self.net.modules(), net.modules(), strict=True)
        momenta = {layer: layer.momentum for layer, live in pairs if isinstance(layer, _BatchNorm) and live.training}
        with evaluating(self.net):
            for count, images in enumerate(batches if momenta else (), 1):
                for layer in momenta:
                    layer.train().momentum = 1 / count
                self.net(images)
        for layer, momentum in momenta.items():
            layer.momentum = momentum


def _values(net: nn.Module) -> list[Tensor]:
    return [tensor for tensor in (*net.parameters(), *net.buffers()) if tensor.is_floating_point()]


def _layout(net: nn.Module) -> tuple[list[type], list[torch.Size]]:
    return [type(layer) for layer in net.modules()], [tensor.shape for tensor in _values(net)]
