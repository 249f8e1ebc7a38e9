"""Recording work on a GPU as a CUDA graph, and leaving PyTorch usable if that fails."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch

T = TypeVar("T")


class Recorder:
    """The side stream and the memory pool of a run's graphs. What a graph returns is valid until another one runs."""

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
        graph, generator = torch.cuda.CUDAGraph(), torch.cuda.default_generators[self.index]
        spare_state = generator.clone_state()
        with torch.cuda.stream(self.stream), _guarded():
            try:
                result = _recorded(graph, self.pool, work)
            except BaseException:
                # A capture that CUDA broke off leaves PyTorch's generator and allocator thinking that it goes on.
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
def _guarded() -> Iterator[None]:
    """Keep two things from breaking a capture off: a host read raises in PyTorch, and no old graph is collected."""
    collecting, mode = gc.isenabled(), torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode|The CUDA Graph is empty")
        torch.cuda.set_sync_debug_mode("error")
        gc.disable()
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            if collecting:
                gc.enable()
