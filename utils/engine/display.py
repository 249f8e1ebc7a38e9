"""What a run prints: its settings, its progress and its summary."""

import sys
import textwrap
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from tqdm import tqdm

from utils.engine.plan import Plan
from utils.results.contrasts import shown
from utils.results.metrics import LABELS, mean
from utils.results.settings import settings
from utils.results.tables import printable

PLAIN_LINE_SECONDS = 60
PACE_LINES = 10  # the time left goes by the pace over this many lines, as steps get slower once replay begins
BAR = "{desc}{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{elapsed}, {remaining} left in the run{postfix}]"
HEADLINE = ("model", "dataset", "protocol", "seed", "device")
DEFAULTS, FILES = "defaults", "files and execution"
_WRAPPER = textwrap.TextWrapper(118, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)


def _as_flags(values: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        return ",".join(map(text, value)) or "none" if isinstance(value, list) else shown(value)

    return " ".join(f"{name}={text(value)}" for name, value in values.items())


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.2f}"


def print_start(given: Mapping[str, Any]) -> None:
    """The first line of a run, from the command-line flags alone, before the seconds that importing PyTorch takes."""
    named = printable(f"{given['model']} on {given['dataset']}") if given.keys() >= {"model", "dataset"} else "the run"
    print(f"Loading PyTorch for {named} ...", flush=True)


def print_plan(plan: Plan) -> None:
    """The settings that were given or preset, by origin. `--dry_run` adds all the others."""
    args, config = plan.args, plan.config
    print(f"{args.model} on {args.dataset}, protocol {args.protocol}, seed {args.seed}, device {args.device}")
    affecting = settings(config)
    groups: dict[str, dict[str, Any]] = {"given": {}}
    for name in sorted(config, key=lambda name: name not in plan.presets):
        if name not in affecting:
            origin = FILES
        elif name in plan.presets:
            origin = f"preset ({plan.presets[name]})"
        elif name in plan.given:
            origin = "given"
        else:
            origin = DEFAULTS if affecting[name] == plan.default_settings.get(name) else "implied"
        if name not in HEADLINE and (args.dry_run or (origin not in (DEFAULTS, FILES) and config[name] is not None)):
            groups.setdefault(origin, {})[name] = config[name]
    for origin in sorted(groups, key=lambda origin: (origin == FILES, origin == DEFAULTS)):
        if line := _as_flags(groups[origin]):
            print(_WRAPPER.fill(printable(f"{origin}: {line}")))
    sys.stdout.flush()


def accuracy_line(class_il: Sequence[float | None], task_il: Sequence[float | None], domain_il: bool = False) -> str:
    """In Mammoth's words, which its users' scripts look for."""
    scores = f"[Class-IL]: {percent(mean(class_il))} % \t [Task-IL]: {percent(mean(task_il))} %"
    scores = f"[Domain-IL]: {percent(mean(class_il))} %" if domain_il else scores
    return f"Accuracy for {len(class_il)} task(s): \t {scores}"


def print_summary(result: Mapping[str, Any]) -> None:
    config = result["config"]
    split = f"{config['validation']:g}% of the training data, held out" if config["validation"] else "the test set"
    print(f"After {len(result['class_il'])} task(s), in percent, on {split}:")
    metrics, labels = dict(result["metrics"]), LABELS
    if result.get("setting") == "domain-il":
        labels = labels | {"class_il": "Domain-IL accuracy"}
        del metrics["task_il"]
    for name, twin in (("full_test", "class_il"), ("avg_incremental", "aaa")):  # equal for equal test sets
        if percent(metrics.get(name)) in ("n/a", percent(metrics[twin])):
            metrics.pop(name, None)
    for name, value in metrics.items():
        print(f"  {labels[name]:<40}{percent(value):>7}")
    print(f"  {'Time':<38}{tqdm.format_interval(result['seconds']):>9}")


class Progress:
    """One bar for the whole run. Without a terminal: a line after each epoch, and each minute within one."""

    def __init__(self, total: int, done: int, quiet: bool) -> None:
        self.total, self.done, self.first, self.label = total, done, done, ""
        self.plain = not quiet and not sys.stderr.isatty()
        self.start = self.last_line = time.monotonic()
        self.recent = deque([(self.start, self.first)], PACE_LINES)
        self.bar = tqdm(
            total=total, initial=done, disable=quiet or self.plain, bar_format=BAR, smoothing=0.01, leave=False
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
        then, done_then = self.recent[0]
        self.recent.append((self.last_line, self.done))
        left = (self.last_line - then) * max(self.total - self.done, 0) / max(self.done - done_then, 1)
        self.say(f"{text}; step {self.done} of {self.total}, about {tqdm.format_interval(left)} left in the run")
