"""The training loop, which every method shares. It can stop after any step and resume exactly."""

import inspect
import math
import time
from argparse import Namespace
from collections.abc import Callable
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from datasets.utils.loader import count_batches
from models.utils.continual_model import ContinualModel
from utils.conf import derived_seed
from utils.engine import cost
from utils.engine.board import Board
from utils.engine.display import Progress, accuracy_line
from utils.engine.evaluation import Scores, evaluate, sparsity_after_task
from utils.engine.interruption import Interrupted, StopRequest
from utils.engine.record import Position, Record
from utils.engine.steps import steps_for_epoch
from utils.errors import Refusal

DEBUG_STEPS = 5
FEW_TASKS = 20  # with more, a task's end is saved only as often as an epoch's


class Loop:
    """Trains from `position` to the end. A value that is not finite raises FloatingPointError."""

    def __init__(self, args: Namespace, record: Record, position: Position, stop: StopRequest) -> None:
        self.args, self.record, self.position, self.stop = args, record, position, stop
        self.model, self.dataset, self.result = record.model, record.model.dataset, record.result
        self.board = Board.for_run(args, record.folder, self.result)
        done = sum(epoch["steps"] for epoch in self.result["epochs"]) + len(position.losses)
        self.progress = Progress(self._planned_steps(), done, args.non_verbose)

    def run(self) -> None:
        with closing(self.progress), closing(self.board):
            while self.position.task < len(self.dataset.stages):
                self._train_task()

    def where(self) -> str:
        """The task and the epoch, counted from 1."""
        task, epochs = self.position.task, self.model.epochs_in_task(self.position.task)
        return f"task {task + 1}/{len(self.dataset.stages)}, epoch {min(self.position.epoch + 1, epochs)}/{epochs}"

    def _train_task(self) -> None:
        model, dataset, position, record = self.model, self.dataset, self.position, self.record
        if not position.begun:
            enter_task(record, position.task)
            if not model.net.training:  # single layers stay in the mode that the method gave them
                model.net.train()
            self._hook(model.meta_begin_task, dataset)
            _check_observe(model)
            position.begun = True
        while position.epoch < model.epochs_in_task(position.task):
            self._train_epoch()
            if self._save_is_due():
                self._save()

        self._hook(model.meta_end_task, dataset)
        scores = self._score()
        record.add_task(scores, sparsity_after_task(model, dataset, len(scores.class_il) - 1), model.task_report())
        self._hook(model.meta_end_eval, dataset, (scores.class_il, scores.task_il))
        self.position = Position(position.task + 1)
        tasks, kept = len(dataset.stages), self._kept_checkpoints(position.task)
        if tasks <= FEW_TASKS or self.position.task == tasks or kept or self._save_is_due():
            self.result["cost"] |= cost.memory(model)
            self._save(*kept)

    def _train_epoch(self) -> None:
        model, position, args = self.model, self.position, self.args
        self.progress.begin_epoch(self.where())
        if not position.losses:
            if args.scheduler_mode == "epoch":
                model.set_learning_rate(position.epoch, model.epochs_in_task(position.task))
            self._hook(model.meta_begin_epoch, position.epoch, self.dataset)
        steps = min(len(self.dataset.train_loader), DEBUG_STEPS if args.debug_mode else 2**62)
        self._take_steps(steps)
        if len(position.losses) < steps:
            self._save()

        loss = fmean(position.losses)
        entry = {"task": position.task, "epoch": position.epoch, "steps": steps, "seconds": position.seconds}
        self.result["epochs"].append(entry | {"loss": loss})
        self.progress.end_epoch(loss)
        self.board.add_epoch(len(self.result["epochs"]), loss)
        self._hook(model.meta_end_epoch, position.epoch, self.dataset)
        last = position.epoch + 1 == model.epochs_in_task(position.task)
        if args.eval_epochs and (position.epoch + 1) % args.eval_epochs == 0 and not last:
            self._score(f"{self.where()}: ")
        position.epoch, position.losses, position.seconds = position.epoch + 1, [], 0.0

    def _take_steps(self, steps: int) -> None:
        """The rest of the epoch, or until asked to stop. On an accelerator, nothing is read back before the end."""
        model, position, first = self.model, self.position, len(self.position.losses)
        started, taken = time.perf_counter(), 0
        stream = torch.Generator().manual_seed(derived_seed(self.args.seed, position.task, position.epoch))
        step, counter = steps_for_epoch(model, position.epoch, self.record.path), cost.PassCounter(self.result["cost"])
        losses = torch.zeros(steps - first, device=model.device)
        with counter.watching(model):
            for batch in islice(self.dataset.train_loader.batches(stream, first), steps - first):
                if self.args.scheduler_mode == "iter":
                    length = model.epochs_in_task(position.task) * steps
                    model.set_learning_rate(position.epoch * steps + first + taken, length)
                loss = counter.take(step, batch)
                losses[taken] = loss.detach() if isinstance(loss, torch.Tensor) else float(loss)
                taken += 1
                model.count_step()
                self.board.add_step(model.loss_terms)
                self.progress.step()
                if self.stop.signal or (losses.is_cpu and not math.isfinite(losses[taken - 1])):
                    break
        position.losses += losses[:taken].tolist()
        position.seconds += time.perf_counter() - started
        if not all(map(math.isfinite, position.losses)):
            raise FloatingPointError("the loss is not finite")
        if not torch.stack([p.isfinite().all() for p in model.net.parameters()]).all():
            raise FloatingPointError("a gradient is not finite")

    def _hook(self, hook: Callable[..., None], *arguments: Any) -> None:
        with cost.counting(self.model, self.result["cost"]):
            hook(*arguments)

    def _score(self, prefix: str = "") -> Scores:
        scores = evaluate(self.model, self.dataset, self.dataset.stages[self.position.task][-1])
        self.progress.say(prefix + accuracy_line(scores.class_il, scores.task_il, self.dataset.domain_il))
        self.board.add_scores(len(self.result["epochs"]), scores)
        return scores

    def _save_is_due(self) -> bool:
        return bool(self.stop.signal) or time.monotonic() - self.record.last_saved >= self.args.checkpoint_every

    def _save(self, *copies: Path) -> None:
        self.record.save(self.position, *copies)
        if self.stop.signal and self.position.task < len(self.dataset.stages):
            raise Interrupted

    def _kept_checkpoints(self, task: int) -> list[Path]:
        args = self.args
        parts = [args.ckpt_name, args.model, args.dataset, self.result["run_id"]]
        name = "_".join([*filter(None, parts), str(task) if args.savecheck == "task" else "last"])
        return [Path(args.checkpoint_path).expanduser() / f"{name}.pt"] if args.savecheck else []

    def _planned_steps(self) -> int:
        args, first = self.args, self.position.task
        total = sum(epoch["steps"] for epoch in self.result["epochs"] if epoch["task"] < first)
        for stage in range(first, len(self.dataset.stages)):
            steps = count_batches(self.model.images_per_epoch(stage), args.batch_size, args.drop_last)
            total += self.model.epochs_in_task(stage) * (min(steps, DEBUG_STEPS) if args.debug_mode else steps)
        return total


def _check_observe(model: ContinualModel) -> None:
    """Refuse an `observe` that needs an argument which no step passes."""
    offered = ["epoch", *model.dataset.train_loader.dataset.extra_return_fields]
    for parameter in list(inspect.signature(model.observe).parameters.values())[3:]:
        by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        if by_name and parameter.default is parameter.empty and parameter.name not in offered:
            raise Refusal(
                f"observe() in {inspect.getfile(inspect.unwrap(model.observe))} needs the argument {parameter.name}, "
                f"but after the batch a step passes only {', '.join(offered)}; the task's number is self.current_task"
            )


def enter_task(record: Record, task: int) -> None:
    """Load a task. Checkpoints hold what a method changes in its loader, but not the images that it came with."""
    dataset = record.model.dataset
    dataset.start_task(task)
    data = dataset.train_loader.dataset
    record.keeper.anchor("loader", dataset.train_loader, data=data.data, targets=data.targets)
