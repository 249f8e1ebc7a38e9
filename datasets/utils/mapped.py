"""A task that is too large for memory: its images stay in the memory-mapped cache, and are read batch by batch."""

import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from utils.conf import memory_of

MAX_LOADED_ON_CPU = 2**28  # bytes; on a CPU the operating system's file cache is as fast as a copy
DEVICE_SHARE = 0.25


def fits(n_bytes: int, device: torch.device) -> bool:
    """Whether that many bytes of images are loaded onto the device as a whole."""
    return n_bytes <= (DEVICE_SHARE * memory_of(device) if device.type == "cuda" else MAX_LOADED_ON_CPU)


class LazyImages:
    """Stands in for a tensor of images. Indexing reads only those images, and appending with `torch.cat` reads none.

    Whatever else a method does with it works too, but loads them all.
    """

    dtype = torch.uint8
    shape: torch.Size
    device: torch.device

    def read(self, rows: Tensor) -> Tensor:
        """The images at these positions, which are on the CPU."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Tensor:
        if isinstance(index, tuple):
            return self[:][index]
        rows = torch.arange(len(self))[index.cpu() if isinstance(index, Tensor) else index]
        return self.read(rows.flatten()).view(*rows.shape, *self.shape[1:])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("shape", "device") or not hasattr(Tensor, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    @classmethod
    def __torch_function__(cls, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        def loaded(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return type(value)(map(loaded, value))
            return value[:] if isinstance(value, LazyImages) else value

        match args, kwargs or {}:
            case ([LazyImages() as first, *more], *dim), options if function is torch.cat and more:
                if not any([*dim, *options.values()]):
                    return Extended(first, torch.cat(loaded(more)))
        return function(*loaded(args), **kwargs or {})


class MappedImages(LazyImages):
    """Some rows of a memory-mapped array."""

    def __init__(self, images: np.memmap, rows: np.ndarray, device: torch.device) -> None:
        self.images, self.rows, self.device = images, rows, device
        self.shape = torch.Size([len(rows), *images.shape[1:]])

    def read(self, rows: Tensor) -> Tensor:
        batch = self.images[self.rows[rows.numpy()]]
        if hasattr(mmap, "MADV_DONTNEED"):  # the pages stay in the file cache, but no longer count as this process's
            self.images._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]
        return torch.from_numpy(batch).to(self.device)


class Extended(LazyImages):
    """A task's images, followed by some that a method has appended. A checkpoint holds only the latter."""

    def __init__(self, first: LazyImages, more: Tensor) -> None:
        self.first, self.more = first, more
        self.shape = torch.Size([len(first) + len(more), *more.shape[1:]])

    @property
    def device(self) -> torch.device:  # type: ignore[override]
        return self.more.device

    def read(self, rows: Tensor) -> Tensor:
        batch, own = self.more.new_empty(len(rows), *self.shape[1:]), rows < len(self.first)
        batch[own], batch[~own] = self.first[rows[own]], self.more[rows[~own] - len(self.first)]
        return batch
