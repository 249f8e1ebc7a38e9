"""`--validation`: each method's best settings are chosen on held-out training data, and then scored on the test set."""

import dataclasses
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean

from utils.errors import Failure
from utils.experiments.sweep.planning import Run, Setting, dataset_flags, phrase
from utils.experiments.sweep.progress import result_in
from utils.results.groups import Benchmark
from utils.results.tables import SCORES, printable

# These say what is measured, so no value of theirs is better than another. So do a dataset's own flags.
UNTUNED = (
    *Benchmark._fields,
    "init_cls",
    "increment",
    "permute_classes",
    "model",
    "buffer_size",
    "class_il_over",
    "joint",
    "base_path",
)


def contests(settings: Iterable[Setting]) -> list[list[Setting]]:
    """The validated settings that compete: those of one entry, method, benchmark and buffer size."""
    found = defaultdict(list)
    for setting in settings:
        if (args := setting.runs[0].plan.args).validation:
            fixed = [getattr(args, name, None) for name in UNTUNED]
            found[repr((setting.entry, fixed, dataset_flags(args)))].append(setting)
    return list(found.values())


def choose(rivals: list[Setting], metric: str) -> list[Run]:
    """The test runs of the setting with the best mean over seeds; of equals, the first.

    A setting with a failed run is out. While a run is merely unfinished, nothing is chosen.
    """
    results = [[result_in(run.folder) for run in setting.runs] for setting in rivals]
    name = _shared_name(rivals)
    if any(result.get("status") not in ("finished", "failed") for own in results for result in own):
        raise Failure(f"{name} gets no test runs until its validation runs have ended: launch the sweep again")
    scores = {
        index: fmean(result["metrics"][metric] for result in own)
        for index, own in enumerate(results)
        if all(result["status"] == "finished" and result["metrics"].get(metric) is not None for result in own)
    }
    if not scores:
        raise Failure(f"{name} gets no test runs, as no setting has a {SCORES[metric]} score for every seed")
    best = max(scores, key=scores.__getitem__)
    args = rivals[best].runs[0].plan.args
    fixed = {*UNTUNED, *dataset_flags(args)}
    tuned = phrase({flag: value for flag, value in rivals[best].varied.items() if flag not in fixed})
    verdict = f"{tuned or 'the given setting'} is the best of {len(scores)}"
    print(printable(f"{name}: {verdict}, with {SCORES[metric]} {scores[best]:.2f} on the validation split."))
    return [_on_test_set(run) for run in rivals[best].runs]


def _shared_name(rivals: list[Setting]) -> str:
    names = [run.name.split() for setting in rivals for run in setting.runs]
    return " ".join(word for word in names[0][:-1] if all(word in name for name in names))


def _on_test_set(run: Run) -> Run:
    plan = dataclasses.replace(run.plan, args=Namespace(**vars(run.plan.args) | {"validation": None}))
    words = [word for word in run.words if word.partition("=")[0] != "--validation"]
    return Run(run.name, [*words, "--validation=0"], plan)
