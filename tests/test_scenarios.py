"""The flags that decide the tasks: their sizes, and the order of classes and tasks."""

import numpy as np
import pytest
from data_fixtures import refused, write_image_folder

from datasets import get_dataset
from datasets.seq_cifar10 import SequentialCIFAR10
from datasets.utils.class_names import CIFAR10_CLASSES
from datasets.utils.scenario import read_order
from datasets.utils.tasks import Task
from utils.experiments.configuration import resolve

ORDER = [3, 5, 0, 1, 2, 4, 9, 8, 7, 6]
NAMES = [CIFAR10_CLASSES[label] for label in ORDER]


@pytest.fixture
def plan(sarl):
    return lambda *flags: resolve(sarl.command("--model sgd", *flags))


@pytest.fixture
def tasks(plan):
    return lambda *flags: [task.classes for task in get_dataset(plan(*flags).args).tasks]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--task_sizes 6 1 3", "012345 6 789"),
        ("--init_cls 5 --increment 2", "01234 56 78 9"),
        ("--init_cls 0 --increment 4", "0123 4567 89"),
        ("--custom_class_order 3-5-0-1-2-4-9-8-7-6", "35 01 24 98 76"),
        ("--class_order 9-5,0-4 --task_sizes 7 3 --permute_classes", "9876501 234"),
        ("--custom_task_order 4,0,1,3,2", "89 01 23 67 45"),
        ("--task_sizes 7 3 --task_order 1 0", "789 0123456"),
    ],
)
def test_flags_decide_the_tasks(tasks, flags, expected):
    assert " ".join("".join(map(str, classes)) for classes in tasks(flags)) == expected


@pytest.mark.parametrize("seed", [0, 5])
def test_pycils_order_does_not_depend_on_the_seed(tasks, seed):
    found = tasks(f"--dataset seq-cifar100 --class_order_seed 1993 --init_cls 50 --increment 10 --seed {seed}")
    assert list(map(len, found)) == [50, *[10] * 5]
    assert found[0][:5] == [68, 56, 78, 8, 23] and found[-1][-2:] == [57, 33]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(NAMES),
        "\ufeffMy order\r\nclass\r\n" + "".join(f'"{name.title()}";\r\n\r\n' for name in NAMES),
        "# animals first\n" + "".join(f"- {name}  # a class\n" for name in NAMES),
        f"order = {ORDER}",
        str(NAMES),
        str(np.array(ORDER)),
        "\n".join(f"{label}.0" for label in ORDER),
        "\n".join(f"{label},{name}" for label, name in [("label", "name"), *zip(ORDER, NAMES, strict=True)]),
    ],
)
def test_an_order_file_is_read_as_people_keep_it(tmp_path, text):
    (path := tmp_path / "my order.txt").write_text(text, encoding="utf-8", newline="")
    assert read_order("class", [path], CIFAR10_CLASSES) == ORDER


def test_names_may_hold_spaces_and_commas():
    names = ["sea", "lion", "sea lion", "cat, wild"]
    assert read_order("class", ["sea lion", "cat, wild", "sea", "lion"], names) == [2, 3, 0, 1]
    assert read_order("class", ["Sea_Lion,3", "lion sea"], names) == [2, 3, 1, 0]


def test_names_that_are_numerals_beat_labels(plan, tasks, tmp_path):
    root = write_image_folder(tmp_path / "numbered", 11, 1, 1, size=9, split=False)
    for folder in list(root.iterdir()):
        folder.rename(root / str(int(folder.name[-2:])))
    flags = "--dataset seq-folder --image_size 9 --cache_path", tmp_path / "cache", "--data_dir", root
    args = plan(*flags, "--class_order", *range(11)).args
    assert get_dataset(args).layout.class_names == list(map(str, range(11)))
    assert plan(*flags, "--class_order", *args.class_order).args.class_order == args.class_order


@pytest.mark.slow
def test_equal_scenarios_share_a_run_id(plan, tmp_path):
    def ids(*spellings):
        return {plan(flags).folder("data") for flags in spellings}

    (tmp_path / "order.txt").write_text("\n".join(NAMES))
    (tmp_path / "run.yaml").write_text(f"class_order: {ORDER}\ntask_sizes: [6, 2, 2]")
    plain = ids("", "--task_sizes 2 2 2 2 2", "--increment 2", "--class_order 0-9", "--custom_task_order 0-4")
    ordered = ids(
        f"--class_order {' '.join(NAMES)} --task_sizes 6 2 2",
        f"--class_order {tmp_path / 'order.txt'} --init_cls 6 --increment 2",
        f"--config {tmp_path / 'run.yaml'}",
    )
    assert len(plain) == len(ordered) == 1 and len(plain | ordered | ids("--task_sizes 6 2 2")) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--task_sizes 5 4", "add up to 9, but seq-cifar10 has 10 classes"),
        ("--task_sizes 5 5 --n_tasks 3", "makes 2 tasks, but --n_tasks is 3"),
        ("--task_sizes 5 5 --increment 5", "not both"),
        ("--init_cls 5", "needs --increment"),
        ("--init_cls 11 --increment 1", "--init_cls 11 is more than the 10 classes"),
        ("--class_order 0-9 cat", "'cat' more than once"),
        ("--class_order 0-8 truk", "no class 'truk'; did you mean truck?"),
        ("--class_order 1 2 3 4 5 6 7 8 9 10", "no class '10'; use names, or numbers from 0 to 9"),
        ("--class_order 0-7", "lacks 'ship', 'truck'"),
        ("--class_order missing.txt", "missing.txt is neither a file"),
        ("--class_order 9-0 --class_order_seed 1", "not both"),
        ("--task_order 1 0", "lacks '2', '3', '4'"),
        ("--dataset gcil-cifar100 --class_order_seed 1", "--class_order_seed does not apply"),
        ("--dataset perm-mnist --task_sizes 5 5", "every task has all classes"),
    ],
)
def test_a_faulty_scenario_is_refused_before_the_run(plan, flags, words):
    with refused(words):
        plan(flags)


@pytest.mark.parametrize("flag", ["--task_sizes 5 5", "--class_order_seed 1"])
def test_a_benchmark_that_makes_its_own_tasks_cannot_ignore_the_flags(tasks, monkeypatch, flag):
    monkeypatch.setattr(SequentialCIFAR10, "make_tasks", lambda _, labels, rows: [Task(list(range(10)), rows)])
    with refused("its own tasks", flag.split()[0]):
        tasks(flag)


def test_unequal_tasks_are_weighted_by_their_test_images(sarl):
    result = sarl.train("--model sgd --backbone mnistmlp --lr 0.003 --task_sizes 7 1 2 --stop_after 3").result
    curve = [np.average(row, weights=[7, 1, 2][: len(row)]) for row in result["class_il"]]
    assert result["test_images"] == [14, 2, 4] and result["full_test"] == pytest.approx(curve)
    metrics = result["metrics"]
    assert (metrics["full_test"], metrics["avg_incremental"]) == pytest.approx((curve[-1], np.mean(curve)))
    assert metrics["full_test"] != pytest.approx(metrics["class_il"])
