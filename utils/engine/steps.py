"""Running `observe`: by plain calls, or replayed from a CUDA graph."""

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from datasets.utils.loader import Batch
from models.utils.continual_model import ContinualModel
from utils.buffer import Buffer
from utils.engine.acceleration import StepPath
from utils.engine.capture import CapturedStep, capturable_optimisers, capture
from utils.engine.cuda_graphs import Recorder

GRAPH = "cuda graph"
GRAPH_DEVICES = ("cuda",)
MAX_PHASES = 4  # in one epoch; further ones run eagerly, as a phase that keeps changing would only ever be captured


class Steps:
    """Plain calls, for the steps of one epoch."""

    replayed = False  # whether the latest step came from a graph

    def __init__(self, model: ContinualModel, epoch: int) -> None:
        self.model, self.epoch = model, epoch

    def __call__(self, batch: Batch) -> Any:
        """Train on a batch of the task's loader. The loss stays on the device, and is valid until the next call."""
        extras = dict(zip(self.model.dataset.train_loader.dataset.extra_return_fields, batch[3:], strict=True))
        return self.model.meta_observe(*batch[:3], epoch=self.epoch, **extras)


class _Graphs:
    """What a run's epochs share."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.by_phase: dict[Any, CapturedStep | None] = {}  # the current epoch's; None is warmed up and not captured
        self.checked: set[tuple[str, ...]] = set()  # the names of the loss terms of each step that passed its check


_graphs: "WeakKeyDictionary[ContinualModel, _Graphs]" = WeakKeyDictionary()  # an attribute would be checkpointed


class GraphSteps(Steps):
    """Of the steady steps in a phase, the first is the warm-up, the second is captured, and the others are replays.

    Each is a real step. No graph outlives its epoch, so none holds an old learning rate, teacher or optimiser.
    """

    def __init__(self, model: ContinualModel, epoch: int, path: StepPath) -> None:
        super().__init__(model, epoch)
        if model not in _graphs:
            _graphs[model] = _Graphs(Recorder(model.device))
        self.path, self.graphs = path, _graphs[model]
        self.graphs.by_phase.clear()
        self.buffers = [module for module in model.modules() if isinstance(module, Buffer)]
        self.fill: tuple[int, ...] | None = None  # of the buffers, before the latest step
        self.capturable = capturable_optimisers(model)

    def __call__(self, batch: Batch) -> Any:
        by_phase, eager = self.graphs.by_phase, super().__call__
        self.replayed = False
        if _fell_back(self.path):
            return eager(batch)
        fill = tuple(map(len, self.buffers))
        phase = self.model.step_phase(), fill
        steady = self._is_steady(batch, fill) and (phase in by_phase or len(by_phase) < MAX_PHASES)
        self.fill = fill
        if steady and (graph := by_phase.get(phase)):
            return self._replay(graph, batch)
        with self.capturable():
            if not steady:
                return eager(batch)
            if phase in by_phase:
                return self._capture(phase, eager, batch)
            by_phase[phase] = None
            return self.graphs.recorder.aside(partial(eager, batch))

    def _replay(self, graph: CapturedStep, batch: Batch) -> Any:
        self.replayed = True
        return graph(batch, self.model)

    def _is_steady(self, batch: Batch, fill: tuple[int, ...]) -> bool:
        """Whether the batch is whole, and the buffers are full or, as those filled between tasks, do not grow."""
        whole = len(batch[0]) == self.model.dataset.train_loader.batch_size
        return whole and (fill == self.fill or all(buffer.is_full() for buffer in self.buffers))

    def _capture(self, phase: Any, eager: Callable[[Batch], Any], batch: Batch) -> Any:
        graphs = self.graphs
        try:
            graphs.by_phase[phase] = graph = capture(self.model, eager, batch, graphs.recorder, graphs.checked)
        except Exception as error:  # if the fault is the step's own, the eager step raises it again
            self.path.fall_back(GRAPH, error)
        else:
            self.path.use(GRAPH)
            return self._replay(graph, batch)
        del _graphs[self.model]
        graphs.by_phase.clear()
        graphs.recorder.release()
        return eager(batch)


def _fell_back(path: StepPath) -> bool:
    return any(reason.startswith(GRAPH) for reason in path.fallbacks)


def steps_for_epoch(model: ContinualModel, epoch: int, path: StepPath) -> Steps:
    """The fastest way to take this epoch's steps."""
    path.stepped = True
    wanted = path.fast and model.device.type in GRAPH_DEVICES and not _fell_back(path)
    possible = vars(type(model)).get("CAPTURABLE") and model.args.scheduler_mode == "epoch"
    return GraphSteps(model, epoch, path) if wanted and possible else Steps(model, epoch)
