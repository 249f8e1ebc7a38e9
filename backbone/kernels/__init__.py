"""Compiled kernels for the backbones' operations. Put them to use with `backbone.ops.execution(kernels=...)`."""

import torch

from backbone.ops import Kernels


class KernelsUnavailable(Exception):
    """The device has kernels, but they cannot be built or loaded here. The message says why."""


def load_kernels(device: torch.device) -> Kernels | None:
    """The kernels for `device`, built if need be; None if there are none for its kind."""
    return None
