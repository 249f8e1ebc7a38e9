"""Choosing a run's fast paths. One that fails, or that a method cannot use, is announced, recorded and left out."""

import gc
import os
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from backbone import kernels as kernel_package
from backbone import ops
from backbone.kernels import load_kernels
from backbone.kernels.checked import CheckedKernels
from backbone.kernels.library import NotDifferentiable
from utils.conf import is_out_of_memory
from utils.engine import peak_memory
from utils.engine.state import reachable
from utils.errors import Failure, Refusal, notice
from utils.layout import contiguous_layout, is_channels_last, lay_out_in_place

T = TypeVar("T")

KERNELS, LAYOUT = "compiled kernels", "channels-last memory"
THEN = ", then "  # between the paths of a run that changed them when it was resumed
ABOUT_LAYOUT = re.compile(r"size and stride|stride\(-1\)|\bcontiguous|channels_last")  # in PyTorch's and NumPy's errors


@dataclass
class StepPath:
    """What a run's steps really use, for its result."""

    fast: bool
    parts: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    earlier: list[str] = field(default_factory=list)  # the paths up to the checkpoint from which the run resumed
    stepped: bool = False  # since then
    repeating: bool = False  # `attempt` has called its work again
    restarts: bool = False  # because of what the method does
    kernels: CheckedKernels | None = None
    scope: ExitStack = field(default_factory=ExitStack)  # undoes what `_leave_out` changes

    def use(self, part: str) -> None:
        if part not in self.parts:
            self.parts.append(part)

    def fall_back(self, part: str, reason: object, advice: str = "") -> None:
        part = self._leave_out(part)
        self.fallbacks.append(f"{part}: {' '.join(str(reason).split()):.300}")
        notice(f"continuing without {self.fallbacks[-1]}{advice}")

    def attempt(self, work: Callable[[], T], *models: nn.Module) -> T:
        """`work()`. If the kernels or the memory layout make it fail, they are left out, and it is called again.

        So `work` either builds its own model, from the seed or from a checkpoint that `accepts` allows, or it only
        reads `models`.
        """
        while True:
            try:
                return work()
            except Exception as error:
                if not (blamed := self.blame(error)):
                    raise
                part, cause = blamed
                self.restarts = part == LAYOUT or isinstance(cause, NotDifferentiable)
                self.fall_back(part, cause, " The work so far is repeated in plain PyTorch." * self.restarts)
                del blamed, cause  # their traceback holds the failed attempt's model
            self.parts, self.earlier, self.stepped, self.repeating = [], [], False, True
            gc.collect()
            lay_out_in_place(reachable(models))

    def blame(self, error: BaseException | None) -> tuple[str, BaseException] | None:
        """The fast path that may be behind `error`, and what it raised. If there is none, `attempt` gives up."""
        if error is None or is_out_of_memory(error):
            return None
        files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
        if self.kernels and any(file.parent == Path(kernel_package.__file__).parent for file in files):
            return KERNELS, error
        if is_channels_last() and not isinstance(error, Refusal) and ABOUT_LAYOUT.search(str(error)):
            return LAYOUT, error
        return self.blame(error.__cause__)

    def accepts(self, checkpoint: Mapping[str, Any]) -> bool:
        """Whether an attempt resumes from the run's latest checkpoint.

        A method that cannot use a fast path starts again, unless it never had that path. Its result then equals that
        of `--fast 0`, and does not depend on when the checkpoint happened to be written.
        """
        if self.repeating and checkpoint.get("unsaved"):
            return False
        return not self.restarts or all(tensor.is_contiguous() for tensor in checkpoint["model"].values())

    def resume(self, stored: Mapping[str, Any]) -> None:
        """Take over from the result in a checkpoint, and leave out what it left out. Call before building the model."""
        environment = stored["environment"]
        self.earlier = environment["step_path"].split(THEN)
        for part in (LAYOUT, KERNELS):
            if any(reason.startswith(f"{self._full_name(part)}:") for reason in environment["fallbacks"]):
                self._leave_out(part)

    def _full_name(self, part: str) -> str:
        return f"{part} ({self.kernels.name})" if part == KERNELS and self.kernels else part

    def _leave_out(self, part: str) -> str:
        name = self._full_name(part)
        if part == LAYOUT:
            self.scope.enter_context(contiguous_layout())
        if part in (KERNELS, LAYOUT) and self.kernels:  # they take only channels-last maps
            self.kernels.failed = True
            part, self.kernels = self.kernels.name, None
        self.parts = [used for used in self.parts if used != part]
        return name

    def __str__(self) -> str:
        now = " + ".join(self.parts) or "plain"
        if self.earlier and (not self.stepped or set(now.split(" + ")) <= set(self.earlier[-1].split(" + "))):
            return THEN.join(self.earlier)
        return THEN.join([*self.earlier, now])


@contextmanager
def accelerated(
    device: torch.device, precision: str, fast: bool, threads: int | None = None, deterministic: bool = False
) -> Iterator[StepPath]:
    """Set this process up for a run, and put everything back afterwards."""
    _check_precision(device, precision)
    path = StepPath(fast)
    with path.scope as scope:
        scope.callback(torch.set_default_dtype, torch.get_default_dtype())
        scope.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_default_dtype(torch.float64 if precision == "fp64" else torch.float32)
        torch.set_num_threads(threads or torch.get_num_threads())
        if device.type == "cuda":
            torch.cuda.set_device(device)
            scope.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
            torch.backends.cudnn.benchmark = not deterministic
        peak_memory.begin_run(device)
        if device.type == "mps":  # its BatchNorm has returned wrong gradients for channels-last maps
            scope.enter_context(contiguous_layout())
        if deterministic:
            scope.enter_context(_deterministic_algorithms())
        if fast and precision != "fp64" and device.type in ("cpu", "cuda"):
            _load_kernels(device, path)
        with ops.execution(kernels=path.kernels, precision=precision), ops.safe_convolutions():
            yield path


def _load_kernels(device: torch.device, path: StepPath) -> None:
    try:
        path.kernels = CheckedKernels(load_kernels(device), path.use, lambda error: path.fall_back(KERNELS, error))
    except Exception as error:  # whatever is wrong with a fast path, the plain one gives the same numbers
        path.fall_back(KERNELS, error)


@contextmanager
def _deterministic_algorithms() -> Iterator[None]:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS reads it when it is first used
    before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        yield
    except RuntimeError as error:
        if operation := re.match(r"(.*) does not have a deterministic implementation", str(error)):
            raise Failure(f"PyTorch has no deterministic form of {operation[1]}: leave --deterministic out") from error
        raise
    finally:
        torch.use_deterministic_algorithms(before[0], warn_only=before[1])


def _check_precision(device: torch.device, precision: str) -> None:
    if precision == "fp64" and device.type == "mps":
        raise Refusal("mps has no float64: use --device cpu with --precision fp64")
    if precision == "int16" and not (device.type == "cpu" and torch.cpu._is_avx2_supported()):
        notice("only a CPU with AVX2 has kernels for --precision int16, so expect it to be slower than float32")
    if precision != "bf16":
        return
    if device.type == "cpu" and not has_bf16_instructions():
        notice("this processor has no bfloat16 instructions, so expect --precision bf16 to be slower than float32")
    if device.type == "cuda" and not torch.version.hip and torch.cuda.get_device_capability(device) < (8, 0):
        card = torch.cuda.get_device_name(device)
        notice(f"the {card} has no native bfloat16, so expect --precision bf16 to be slower than float32")


def has_bf16_instructions() -> bool:
    if torch.backends.cpu.get_cpu_capability().startswith("AVX"):  # oneDNN also emulates bfloat16 on AVX-512
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
