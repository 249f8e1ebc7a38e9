"""Where each run's folder is. This reads every distinct dataset once, and refuses what only the data can show."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path

from datasets import get_dataset
from datasets.utils.source import Source
from utils.engine.run_folder import refuse_changed_data, require_writable
from utils.errors import Refusal
from utils.experiments.execution import read_loadcheck
from utils.experiments.pretrained import pretrained_weights
from utils.experiments.sweep.planning import dataset_flags
from utils.experiments.sweep.progress import Warnings
from utils.experiments.sweep.runs import Run
from utils.results.settings import differences, settings

PATH_FLAGS = ("base_path", "data_dir", "models_dir", "config", "loadcheck")


def distinct(runs: Iterable[Run], warnings: Warnings) -> list[Run]:
    """Each run once, however it was spelled, as far as that shows without the data."""
    found: dict[str, Run] = {}
    for run in runs:
        config = run.plan.config
        places = [config.get(name) for name in (*PATH_FLAGS, "results_path") if name != "config"]
        first = found.setdefault(repr((sorted(settings(config).items()), places)), run).plan.config
        if neutral := [name for name in config if config[name] != first[name]]:
            warnings.show([f"runs that differ only in --{neutral[0]} are one run; the first value is used"])
    return list(found.values())


def check_loadcheck(runs: Iterable[Run]) -> None:
    """Set `initial_weights`, which names a folder too. A checkpoint of ours fits only the run that wrote it."""
    files = {}
    for run in runs:
        args = run.plan.args
        if args.loadcheck not in files:
            loaded = read_loadcheck(run.plan)[1]
            files[args.loadcheck] = args.initial_weights, loaded[0]["result"]["config"] if loaded else {}
        args.initial_weights, stored = files[args.loadcheck]
        if stored and (found := differences(stored, run.plan.config | {"stop_after": stored["stop_after"]})):
            raise Refusal(f"{args.loadcheck} belongs to another run than {run.name}: {'; '.join(found)}")


def locate(runs: Sequence[Run]) -> list[Run]:
    """Give every run its folder and absolute paths, and return one run for each folder."""
    sources: dict[str, Source] = {}
    splits = set()
    for run in runs:
        args = run.plan.args
        _make_absolute(run)
        pretrained_weights(args)  # downloaded once, before any worker starts; their hash names the folder
        dataset = get_dataset(Namespace(**vars(args) | {"device": "cpu"}))  # the submitting host may have no GPU
        data = repr(
            (args.dataset, getattr(args, "source_hash", None), args.base_path, args.cache_path, dataset_flags(args))
        )
        dataset.source = sources[data] = sources.get(data) or dataset.source
        if (split := (data, args.n_tasks, args.validation, args.stop_after)) not in splits and dataset.tasks:
            splits.add(split)
        run.folder = run.plan.folder(dataset.source.fingerprint)
        if not (args.overwrite or run.folder.exists()):
            refuse_changed_data(run.plan, run.folder)
    folders = {run.plan.results_root for run in runs}
    folders |= {Path(run.plan.args.checkpoint_path) for run in runs if run.plan.args.savecheck}
    for folder in folders:
        require_writable(folder)
    firsts: dict[Path, Run] = {}
    return [run for run in runs if firsts.setdefault(run.folder, run) is run]


def _make_absolute(run: Run) -> None:
    args = run.plan.args
    for name in (*PATH_FLAGS, *["checkpoint_path"] * bool(args.savecheck)):
        given = getattr(args, name, None) or []
        paths = given if isinstance(given, list) else [given]
        if (whole := [str(Path(path).expanduser().absolute()) for path in paths]) != paths:
            setattr(args, name, whole if isinstance(given, list) else whole[0])
            others = [word for word in run.words if not word.startswith(f"--{name}=")]
            run.words = [*others, *(f"--{name}={path}" for path in whole)]
