"""Recording work on a GPU as a CUDA graph, and leaving PyTorch usable if that fails."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

import torch

T = TypeVar("T")


class Recorder:
    """The side stream and the memory pool of a run's graphs. What a graph returns is valid until another one runs.

    Drop its graphs together, and before the next warm-up: each takes the stream's cuBLAS workspace with it.
    """

    def __init__(self, device: torch.device) -> None:
        self.index = device.index or 0
        self.stream = torch.cuda.Stream(self.index)
        self.pool = torch.cuda.graph_pool_handle()
        self.first_graph: Any = None  # a pool lasts only while one of its graphs does

    def aside(self, work: Callable[[], T]) -> T:
        """Do `work` on the side stream, in order with the current one. This sets up cuDNN, cuBLAS and Triton for it."""
        current = torch.cuda.current_stream(self.index)
        self.stream.wait_stream(current)
        try:
            with torch.cuda.stream(self.stream):
                return work()
        finally:
            current.wait_stream(self.stream)

    def record(self, work: Callable[[], T]) -> tuple[Callable[[], None], T]:
        """Run the Python of `work` and none of its kernels. Gives what runs those, and the result that they fill."""
        # Not `torch.cuda.graph`, which waits for the device, empties its cache, and on an error stays on its stream.
        # Nor can `set_sync_debug_mode` guard it: PyTorch itself synchronises at a capture's first random draw.
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self.index]
        spare_state = generator.clone_state()
        with _without_collection():
            try:
                result = self.aside(partial(_recorded, graph, self.pool, work))
            except BaseException:
                # A capture that CUDA broke off can leave PyTorch's generator and allocator thinking that it goes on.
                generator.graphsafe_set_state(spare_state)
                graph.reset()
                with suppress(RuntimeError):
                    torch._C._cuda_endAllocateToPool(self.index, self.pool)
                raise
        self.first_graph = self.first_graph or graph
        return graph.replay, result

    def release(self) -> None:
        """Give the pool up. Nothing can be recorded afterwards."""
        self.first_graph = None


def _recorded(graph: Any, pool: Any, work: Callable[[], T]) -> T:
    graph.capture_begin(pool=pool, capture_error_mode="thread_local")
    try:
        result = work()
    except BaseException:
        with suppress(RuntimeError):  # it would only say that there was an earlier error
            graph.capture_end()
        raise
    graph.capture_end()
    return result


@contextmanager
def _without_collection() -> Iterator[None]:
    """To destroy an old graph during a capture would break that off."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()
