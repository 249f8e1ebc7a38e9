"""Choosing a run's fast paths. Each is first compared with plain PyTorch; one that fails is announced and left out."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from backbone import ops
from backbone.kernels import load_kernels
from utils.conf import forked_randomness
from utils.errors import Refusal, notice

# Relative errors. They leave room for a rounding error that changes a winner; a broken kernel is off by about 1.
TOLERANCE = {"fp32": 0.03, "bf16": 0.25}


@dataclass
class StepPath:
    """What a run's steps really use, for its result."""

    fast: bool
    parts: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)

    def use(self, part: str) -> None:
        if part not in self.parts:
            self.parts.append(part)

    def fall_back(self, part: str, reason: object) -> None:
        self.parts = [used for used in self.parts if used != part]
        self.fallbacks.append(f"{part}: {' '.join(str(reason).split()):.300}")
        notice(f"going on without {self.fallbacks[-1]}")

    def __str__(self) -> str:
        return " + ".join(self.parts) or "plain"


@contextmanager
def accelerated(device: torch.device, precision: str, fast: bool, threads: int | None = None) -> Iterator[StepPath]:
    """Set this process up for a run, and put everything back afterwards."""
    _check_precision(device, precision)
    dtype, usual_threads = torch.get_default_dtype(), torch.get_num_threads()
    torch.set_default_dtype(torch.float64 if precision == "fp64" else torch.float32)
    torch.set_num_threads(threads or usual_threads)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    path = StepPath(fast)
    try:
        kernels = _checked_kernels(device, precision, path) if fast and precision != "fp64" else None
        with ops.execution(kernels=kernels, precision=precision):
            yield path
    finally:
        torch.set_default_dtype(dtype)
        torch.set_num_threads(usual_threads)


def _check_precision(device: torch.device, precision: str) -> None:
    if precision == "fp64" and device.type == "mps":
        raise Refusal("mps has no float64: use --device cpu with --precision fp64")
    if precision == "bf16" and device.type == "cpu" and not has_bf16_instructions():
        notice("this processor has no bfloat16 instructions, so expect --precision bf16 to be slower than float32")


def has_bf16_instructions() -> bool:
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):  # oneDNN also emulates bfloat16 on AVX-512
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _checked_kernels(device: torch.device, precision: str, path: StepPath) -> ops.Kernels | None:
    if device.type not in ("cpu", "cuda"):
        return None
    try:
        if kernels := load_kernels(device):
            with forked_randomness(device):
                _compare_with_plain(kernels, device, precision)
            path.use(kernels.name)
        return kernels
    except Exception as error:  # whatever is wrong with a fast path, the plain one gives the same numbers
        path.fall_back("compiled kernels", error)
        return None


def _compare_with_plain(kernels: ops.Kernels, device: torch.device, precision: str) -> None:
    torch.manual_seed(0)
    for channels, side, share in ((64, 16, 0.4), (20, 8, 0.9)):
        layers = nn.Sequential(nn.Conv2d(channels, channels, 3, 1, 1, bias=False), nn.BatchNorm2d(channels))
        layers.append(ops.KWinners(share)).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        x = torch.randn(8, side, side, channels, device=device).permute(0, 3, 1, 2)
        fast, plain = (_one_layer(copy.deepcopy(layers), x, choice, precision) for choice in (kernels, None))
        for name in plain:
            if not (error := float((fast[name] - plain[name]).norm() / plain[name].norm())) <= TOLERANCE[precision]:
                raise ArithmeticError(f"their {name} differs from PyTorch's by {error:.2g}")


def _one_layer(layers: nn.Sequential, x: Tensor, kernels: ops.Kernels | None, precision: str) -> dict[str, Tensor]:
    x = x.clone().requires_grad_()
    with ops.execution(kernels=kernels, precision=precision), ops.autocast(x):
        out = ops.conv_norm(x, layers[0], layers[1], (3, 5), activation=layers[2]).float()
        with torch.no_grad():
            evaluated = ops.conv_norm(x, layers[0], layers[1].eval(), activation=layers[2])
    names = ("input gradient", "weight gradient", "scale gradient", "shift gradient")
    gradients = dict(
        zip(names, torch.autograd.grad((out + out.square()).sum(), [x, *layers.parameters()]), strict=True)
    )
    outputs = {"output": out.detach(), "output in eval mode": evaluated.float()}
    return {**outputs, "running variance": layers.get_buffer("1.running_var"), **gradients}
