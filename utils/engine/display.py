"""What a run prints: its settings, its progress and its summary."""

import sys
import textwrap
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm import tqdm

from utils.engine.plan import Plan
from utils.results.metrics import LABELS, mean
from utils.results.settings import settings
from utils.results.tables import printable

PLAIN_LINE_SECONDS = 60


def _as_flags(values: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        return ",".join(map(text, value)) or "none" if isinstance(value, list) else str(value)

    return " ".join(f"{name}={text(value)}" for name, value in values.items())


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f}"


def print_start(given: Mapping[str, Any]) -> None:
    """The first line of a run, from the command-line flags alone, before the seconds that importing PyTorch takes."""
    named = printable(f"{given['model']} on {given['dataset']}") if given.keys() >= {"model", "dataset"} else "the run"
    print(f"Loading PyTorch for {named} ...", flush=True)


def print_plan(plan: Plan) -> None:
    """The resolved settings, with those of presets under their origin."""
    args, values = plan.args, settings(plan.config)
    print(f"{args.model} on {args.dataset}, protocol {args.protocol}, seed {args.seed}, device {args.device}")
    groups: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        if name not in ("model", "dataset", "protocol", "seed") and value is not None:
            groups.setdefault(f"preset ({plan.presets[name]})" if name in plan.presets else "settings", {})[name] = (
                value
            )
    for title, group in sorted(groups.items()):
        print(textwrap.fill(f"{title}: {_as_flags(group)}", 118, initial_indent="  ", subsequent_indent="    "))
    sys.stdout.flush()


def accuracy_line(class_il: Sequence[float | None], task_il: Sequence[float | None]) -> str:
    """In Mammoth's words, which its users' scripts look for."""
    scores = f"[Class-IL]: {percent(mean(class_il))} % \t [Task-IL]: {percent(mean(task_il))} %"
    return f"Accuracy for {len(class_il)} task(s): \t {scores}"


def print_summary(result: Mapping[str, Any]) -> None:
    config = result["config"]
    split = f"{config['validation']:g}% of the training data, held out" if config["validation"] else "the test set"
    print(f"After {len(result['class_il'])} task(s), in percent, on {split}:")
    for name, value in result["metrics"].items():
        if value is not None or name != "full_test":
            print(f"  {LABELS[name]:<40}{percent(value):>7}")
    print(f"  {'Time':<38}{tqdm.format_interval(result['seconds']):>9}")


class Progress:
    """One bar for the whole run. Without a terminal: a line after each epoch, and each minute within one."""

    def __init__(self, total: int, done: int, quiet: bool) -> None:
        self.total, self.done, self.first, self.label = total, done, done, ""
        self.plain = not quiet and not sys.stderr.isatty()
        self.start = self.last_line = time.monotonic()
        self.bar = tqdm(
            total=total, initial=done, disable=quiet or self.plain, unit="step", smoothing=0.01, leave=False
        )

    def begin_epoch(self, label: str) -> None:
        self.label = label
        self.bar.set_description(label, refresh=False)

    def step(self) -> None:
        self.done += 1
        self.bar.update()
        if self.plain and time.monotonic() - self.last_line > PLAIN_LINE_SECONDS:
            self._line(self.label)

    def end_epoch(self, loss: float) -> None:
        self.bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
        if self.plain:
            self._line(f"{self.label}: loss {loss:.4f}")

    def say(self, text: str) -> None:
        tqdm.write(text, file=sys.stderr)

    def close(self) -> None:
        self.bar.close()

    def _line(self, text: str) -> None:
        self.last_line = time.monotonic()
        left = (self.last_line - self.start) * max(self.total - self.done, 0) / max(self.done - self.first, 1)
        self.say(f"{text}; step {self.done} of {self.total}, about {tqdm.format_interval(left)} left")
