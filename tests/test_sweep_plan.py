"""What a sweep would run, through --dry_run: grids, files, narrowing and refusals."""

import csv
import shlex
from collections import Counter

import pytest
from runs import ROOT

from utils.experiments.configuration import resolve
from utils.experiments.sweep.sweep_file import shipped_names
from utils.results.contrasts import shown
from utils.results.runs import frozen

DIGITS = "--dataset seq-digits"


def lines(sarl, *parts):
    outcome = sarl("sweep", *parts, "--dry_run")
    assert outcome.status == 0, outcome.err
    *commands, total = outcome.out.splitlines()
    assert total.startswith(f"{len(commands)} run(s)")
    return [shlex.split(command)[1:] for command in commands]


def planned(sarl, *parts, flags):
    """The values of `flags` in each listed run, as its own command line resolves them."""
    configs = [resolve(words).config for words in lines(sarl, *parts)]
    return [tuple(config.get(flag) for flag in flags.split()) for config in configs]


def refusal(sarl, *parts):
    outcome = sarl("sweep", *parts)
    assert outcome.status == 2 and outcome.out == ""
    return outcome.err.splitlines()[-1]


@pytest.mark.slow
def test_flags_go_to_the_methods_that_have_them_and_identical_runs_count_once(sarl):
    command = f"--model sgd derpp {DIGITS} --buffer_size 10 20 --seed 0 0 --grid alpha=0.1,1e-1,0.3"
    assert planned(sarl, command, flags="model buffer_size alpha seed") == [
        ("sgd", None, None, 0),
        *[("derpp", size, alpha, 0) for size in (10, 20) for alpha in (0.1, 0.3)],
    ]


@pytest.mark.slow
def test_flags_with_several_values_pass_through_and_can_be_gridded(sarl):
    command = f"--model er sarl {DIGITS} --n-epochs 50 --lr_steps 35 45 --grid kw=0.5,0.6 0.7 0.8 0.9"
    assert planned(sarl, command, flags="model lr_steps kw") == [
        ("er", [35, 45], None),
        ("sarl", [35, 45], [0.5]),
        ("sarl", [35, 45], [0.6, 0.7, 0.8, 0.9]),
    ]
    command = f"--model er {DIGITS} --grid 'lr_steps=3 4,5,' lr=0.5"
    assert planned(sarl, command, flags="lr_steps lr") == [([3, 4], 0.5), ([5], 0.5), ([], 0.5)]


@pytest.mark.slow
def test_a_file_gives_the_runs_of_the_same_flags(sarl, tmp_path):
    path = tmp_path / "my sweep.yaml"
    text = "# mine\nmodel: [er, sarl]\ndataset: seq-digits\nseed: [1, 2]\nlr-steps: [3, 4]\ngrid:\n  lr: [1e-2, 0.1]\n"
    path.write_text("\ufeff" + text, newline="\r\n")
    typed = f"--model er sarl {DIGITS} --seed 1,2 --lr_steps 3 4 --grid lr=0.01,0.1"
    flags = "model seed lr lr_steps"
    assert planned(sarl, path, flags=flags) == planned(sarl, typed, flags=flags)
    assert len(lines(sarl, path)) == 8


@pytest.mark.slow
def test_typed_flags_narrow_a_file_and_replace_its_values(sarl, tmp_path):
    path = tmp_path / "sweep.yaml"
    path.write_text(
        "dataset: [seq-cifar10, seq-cifar100]\nseed: [1, 2]\nkw: 0.5\n"
        "runs:\n- {model: sarl, grid: {lr: [0.1, 0.2]}}\n- {model: er_ace, dataset: seq-cifar10}\n"
    )
    flags = "model dataset seed lr"
    assert planned(sarl, path, "--dataset seq-cifar100 --seed 7 --lr 0.5", flags=flags) == [
        ("sarl", "seq-cifar100", 7, 0.5)
    ]
    assert planned(sarl, path, "--model er-ace --seed 2 --lr 1", DIGITS, flags=flags) == [
        ("er_ace", "seq-digits", 2, 1)
    ]
    assert "has no run with these flags" in refusal(sarl, path, "--model er_ace --dataset seq-cifar100")
    command = "paper/table1 --model sarl --dataset seq-cifar10 --seed 1 --n_epochs 7"
    assert planned(sarl, command, flags="buffer_size seed n_epochs") == [(200, 1, 7), (500, 1, 7)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags, message",
    [
        ("--model er sgd --alpha 0.1", "no method in this sweep has the flag --alpha"),
        ("--model er --grid kw=0.5,0.6", "no method in this sweep has the flag --kw"),
        ("--model er --jbos 2", "did you mean --jobs?"),
        ("--model er srl", "did you mean sarl?"),
        ("--model er --seed 1 x", "--seed: expected a whole number"),
        ("--model er --seed", "--seed needs at least one value"),
        ("--model er --grid lr=0.1,nan", "--lr: expected a number above 0, not 'nan' (in --model=er"),
        ("--model er --lr 0.1 0.2", "--grid lr=0.1,0.2"),
        ("--model er --lr 0.1 --grid lr=1,2", "lr is given twice"),
        ("--model er --grid lr", "--grid takes NAME=A,B,C"),
        ("--model er --grid jobs=1,2", "jobs is no training flag"),
        ("--model er --partition gpu", "add --slurm"),
        ("--model er --slurm --mem 16", "such as 16G"),
        ("--model er --slurm --partition 'a\nb'", "expected a name"),
        ("--model er --tune_metric aaa", "add --validation"),
        ("--model er --baseline sarl", "not in this sweep"),
        ("--model er --device cuda:99", "not present"),
        ("--model er --grid n_tasks=2,11", "11"),
        ("--seed 1", "--model is needed"),
        ("--seed 1 paper/table1", "name the sweep file before the flags"),
        ("--model er --lr 0.1 mine.yaml", "mine.yaml would be a value of --lr"),
        (f"--model er --seed {' '.join(map(str, range(101)))} --grid lr={','.join(map(str, range(100)))}", "10,000"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_sweep_is_refused_before_any_run_starts(sarl, tmp_path, flags, message):
    assert message in refusal(sarl, flags, DIGITS, "--results_path", tmp_path / "results")
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "must map flags to values"),
        ("runs: {model: er}", "`runs` must be a list"),
        ("model: er\ngrid: {lr: 0.1}", "`grid` must map flags to lists"),
        ("model: er\nlr: {a: b}", "lr must be a value"),
        ("model: er\nlr_stpes: [3]", "did you mean --lr_steps?"),
        ("model: er\nslurm: true", "give --slurm on the command line"),
        ("model: er\nn_epochs: 1\nn-epochs: 2", "n_epochs is given twice"),
        ("model: er\ngrid:\n" + "".join(f"  f{i}: [1, 2, 3]\n" for i in range(150)), "at most 10,000 runs"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_file_is_refused(sarl, tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    assert message in refusal(sarl, tmp_path / "bad.yaml", DIGITS, "--dry_run")


def test_what_only_the_data_shows_is_refused_before_any_run_starts(sarl, small_data, tmp_path):
    paths = ["--data_dir", small_data / "pictures", "--base_path", tmp_path]
    assert "999" in refusal(sarl, "--model er --dataset seq-folder --grid n_tasks=2,999", *paths)
    assert not (tmp_path / "results").exists()


def test_a_warning_is_shown_once(sarl):
    outcome = sarl(f"sweep --model er sgd {DIGITS} --seed 1 2 --lr_steps 30 --grid fast=0,1 --dry_run")
    assert outcome.err.count("never reached") == outcome.err.count("differ only in --fast") == 1
    assert "4 run(s)" in outcome.out


def test_an_unknown_file_gets_a_suggestion(sarl):
    assert "did you mean paper/table1?" in refusal(sarl, "paper/table_1")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in shipped_names() if not name.startswith("paper/")])
def test_a_shipped_sweep_is_valid(sarl, name):
    assert lines(sarl, name)


@pytest.mark.slow
@pytest.mark.parametrize("table", ["1", "2", "3", "5", "6", "9"])
def test_a_table_has_three_seeds_for_every_cell_of_the_paper(sarl, table):
    settings = Counter(tuple(words[:-1]) for words in lines(sarl, f"paper/table{table}"))
    assert set(settings.values()) == {3}
    plans = [resolve(words) for words in settings]
    with (ROOT / "utils/results/paper_results.csv").open(newline="") as file:
        cells = [cell for cell in csv.DictReader(file) if cell["table"] == table]

    def fits(plan, cell):
        wanted = {name: cell[name] or "none" for name in ("protocol", "dataset", "model", "buffer_size")}
        wanted |= dict(word.split("=") for word in cell["flags"].split())
        config = plan.config
        changed = {name for name, value in plan.default_settings.items() if config.get(name, value) != value}
        return changed <= wanted.keys() and all(shown(frozen(config.get(k))) in wanted[k].split("|") for k in wanted)

    assert cells and [cell for cell in cells if not any(fits(plan, cell) for plan in plans)] == []
