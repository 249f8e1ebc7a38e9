"""Compiled kernels for the backbones' operations. Put them to use with `backbone.ops.execution(kernels=...)`."""

import os

import torch

from backbone.kernels.build import KernelsUnavailable, build_library
from backbone.kernels.cpu import CpuKernels
from backbone.kernels.library import Library
from backbone.ops import Kernels

__all__ = ["KernelsUnavailable", "load_kernels"]


def load_kernels(device: torch.device, *, winograd: bool = True, fused_norm: bool = True) -> Kernels:
    """The kernels for `device`, built if need be. The switches leave single optimisations to PyTorch."""
    if device.type == "cuda":
        try:
            from backbone.kernels.triton_kernels import TritonKernels  # PyTorch brings Triton along on Linux only
        except ImportError as error:
            raise KernelsUnavailable(f"Triton cannot be imported: {error}") from error
        return TritonKernels(device, fused_norm)
    if device.type != "cpu":
        raise KernelsUnavailable(f"there are no kernels for {device.type} devices")
    if os.name != "posix":
        raise KernelsUnavailable("there are no CPU kernels for Windows; under WSL there are")
    try:
        return CpuKernels(Library(build_library()), winograd, fused_norm)
    except OSError as error:
        raise KernelsUnavailable(f"the kernels cannot be built or loaded: {error}") from error
