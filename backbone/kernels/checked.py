"""Kernels that are compared with plain PyTorch the first time that each of their variants is used."""

import copy
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import _disable_current_modes

from backbone import ops
from backbone.kernels.cpu import CpuKernels
from backbone.kernels.eligibility import Eligibility

# Relative errors. They leave room for a rounding error that changes a winner; a broken kernel is off by about 1.
TOLERANCE = {torch.float32: 0.03, torch.bfloat16: 0.25}
VALUES = 2**12  # a trial has about this many per segment, in at least 16 pixels

Draw = Callable[..., Tensor]
Trial = Callable[[Draw], dict[str, Tensor]]
"""Runs one operation on values from `Draw`, and names its results."""


class CheckedKernels(ops.Kernels):
    """`on_use` hears of each call that is taken. After a failed check, `on_failure` is told, and all are declined.

    A variant is whatever may select other code: the width, the type, the residual, the activation, the mode.
    """

    def __init__(
        self, kernels: ops.Kernels, on_use: Callable[[str], None], on_failure: Callable[[Exception], None]
    ) -> None:
        self.kernels, self.name, self.on_use, self.on_failure = kernels, kernels.name, on_use, on_failure
        self.passed = _passed_in_this_process(kernels)
        self.failed = False

    def convolve(self, x: Tensor, conv: nn.Conv2d) -> Tensor | None:
        if self.failed or (out := self.kernels.convolve(x, conv)) is None:
            return None

        def trial(draw: Draw) -> dict[str, Tensor]:
            maps, own = draw(x.shape), _fresh(conv)  # the whole batch: the kernels may decline a smaller one
            out = ops.conv_norm(maps, own, nn.Identity())
            return _with_gradients(out, draw, {"input": maps, "weight": own.weight})

        variant = "convolution", x.shape[1:], conv.weight.shape, conv.stride
        return self._taken(out) if self._passes(variant, x, trial) else None

    def normalise(
        self, x: Tensor, norm: nn.BatchNorm2d, segments: ops.Segments, residual: Tensor | None, selection: ops.Selection
    ) -> Tensor | None:
        sizes = segments or [len(x)]

        def trial(draw: Draw) -> dict[str, Tensor]:
            own, parts = _fresh(norm), [2 + number for number in range(len(sizes))]
            shape = sum(parts), x.shape[1], max(2, VALUES // 8 // x.shape[1]), 4
            inputs = {"input": draw(shape), "scale": own.weight, "shift": own.bias}
            inputs |= {} if residual is None else {"residual": draw(shape)}
            for values in (own.weight, own.bias, own.running_mean, own.running_var):
                values.data.copy_(draw([len(values)]).detach().abs() + 0.5)  # type: ignore[union-attr, arg-type]
            activation = _activation(selection, x.shape[1])
            out = ops.conv_norm(inputs["input"], nn.Identity(), own, parts, inputs.get("residual"), activation)
            return _with_gradients(out, draw, inputs) | dict(own.named_buffers())

        variant = "BatchNorm", x.shape[1], len(sizes), residual is None, selection, norm.training
        known = _in_context(variant, x) in self.passed
        if self.failed or not (known or Eligibility(x.device.type).can_fuse(x, norm, sizes, residual, selection)):
            return None
        if not (known or self._passes(variant, x, trial)):  # before the call, which changes the running statistics
            return None
        return self._taken(self.kernels.normalise(x, norm, segments, residual, selection))

    def k_winners(self, x: Tensor, k: int, relu: bool) -> Tensor | None:
        if self.failed or (out := self.kernels.k_winners(x, k, relu)) is None:
            return None

        def trial(draw: Draw) -> dict[str, Tensor]:
            rows = draw([5, x.shape[1], *[2] * (x.dim() - 2)])
            return _with_gradients(ops.k_winners(rows, k, relu), draw, {"input": rows})

        return self._taken(out) if self._passes(("k-WTA", x.shape[1], x.dim(), k, relu), x, trial) else None

    def integer_linear(self, layer: nn.Linear) -> Callable[[Tensor], Tensor] | None:
        if self.failed or (compiled := self.kernels.integer_linear(layer)) is None:
            return None

        def trial(draw: Draw) -> dict[str, Tensor]:
            return {"output": ops.integer_linear(layer)(draw([17, layer.in_features]).detach())}

        return compiled if self._passes(("integer product", layer.weight.shape), layer.weight, trial) else None

    def _taken(self, out: Tensor | None) -> Tensor | None:
        if out is not None:
            self.on_use(self.name)
        return out

    def _passes(self, variant: tuple[Any, ...], x: Tensor, trial: Trial) -> bool:
        if (key := _in_context(variant, x)) in self.passed:
            return True
        try:
            fast, plain = (_results(trial, x, kernels) for kernels in (self.kernels, None))
            for name, expected in plain.items():
                error = float((fast[name] - expected).norm() / expected.norm().clamp(min=1e-12))
                if not error <= TOLERANCE[torch.bfloat16 if torch.is_autocast_enabled(x.device.type) else x.dtype]:
                    raise ArithmeticError(f"their {variant[0]}'s {name} differs from PyTorch's by {error:.2g}")
        except Exception as error:  # whatever is wrong with a kernel, PyTorch gives the same numbers
            self.failed = True
            self.on_failure(error)
            return False
        self.passed.add(key)
        return True


_passed: dict[Hashable, set[Hashable]] = {}


def _passed_in_this_process(kernels: ops.Kernels) -> set[Hashable]:
    """The CPU's variants are not checked again for a later run with the same code and threads."""
    if type(kernels) is not CpuKernels:
        return set()
    code = kernels.library.path, CpuKernels.convolve, CpuKernels.normalise, CpuKernels.k_winners
    return _passed.setdefault((code, kernels.name, torch.get_num_threads()), set())


def _in_context(variant: tuple[Any, ...], x: Tensor) -> Hashable:
    return variant, x.dtype, torch.is_grad_enabled()


def _results(trial: Trial, like: Tensor, kernels: ops.Kernels | None) -> dict[str, Tensor]:
    """Unseen by the run: by its random generators, its count of FLOPs and its activation checkpointing."""
    generator = torch.Generator().manual_seed(0)

    def draw(shape: Any) -> Tensor:
        values = torch.randn(shape[0], *shape[2:], *shape[1:2], generator=generator, device="cpu").to(like)
        return (values.movedim(-1, 1) if len(shape) > 1 else values).requires_grad_()

    unhooked = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)
    with _disable_current_modes(), unhooked, ops.execution(kernels=kernels):
        return {name: values.detach().float() for name, values in trial(draw).items()}


def _with_gradients(out: Tensor, draw: Draw, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    if not torch.is_grad_enabled():
        return {"output": out}
    gradients = torch.autograd.grad(out, list(inputs.values()), draw(out.shape).detach().to(out))
    return {"output": out} | {f"{name} gradient": values for name, values in zip(inputs, gradients, strict=True)}


def _fresh(layer: Any) -> Any:
    """A layer of the same kind with tensors of its own, also where a method has swapped in tensors with a history."""
    own = copy.copy(layer)
    own._parameters, own._buffers = {}, {}
    for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
        if hasattr(layer, name):
            vars(own).pop(name, None)
            values = None if getattr(layer, name) is None else getattr(layer, name).detach().clone()
            learned = name in ("weight", "bias")
            (own._parameters if learned else own._buffers)[name] = (
                nn.Parameter(values) if learned and values is not None else values
            )
    return own


def _activation(selection: ops.Selection, channels: int) -> nn.Module | None:
    if selection.k is None:
        return ops.ReLU() if selection.relu else None
    return ops.KWinners(selection.k / channels, selection.relu)
