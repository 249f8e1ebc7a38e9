"""A dataset's own train/test lists, in the forms in which they are published."""

import pytest
from data_fixtures import assert_holds, make_splits, refused, write_image_folder

from datasets.utils.image_folder import find_images, load_images

NAMES = ["class_00", "class_01", "class_02"]


@pytest.fixture
def root(tmp_path):
    return write_image_folder(tmp_path / "my photos", 3, 4, 2, size=9, split=False)


def entries(root, side):
    return [(path.relative_to(root).as_posix(), int(path.parent.name[-1])) for path in sorted(root.glob(f"*/{side}_*"))]


def lines(form, head=""):
    return lambda rows: head + "".join(form.format(path, label, path.replace("/", "\\")) for path, label in rows)


def as_yaml(rows):
    return lines("- data/their-name/{0}\n", "data:\n")(rows) + lines("- {1}\n", "targets:\n")(rows)


def write_lists(root, text, ending=".txt"):
    for side in ("train", "test"):
        (root / f"{side}{ending}").write_text(text(entries(root, side)), encoding="utf-8", newline="")
    return [root / f"train{ending}", root / f"test{ending}"]


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        (lines("{0}\n"), ".txt"),
        (lines("./{0} {1}\n\n", "# made by hand\n"), ".txt"),
        (lines('"{2}";{1};\r\n', "\ufeffMy split\r\npath;label;\r\n"), ".csv"),
        (lines("/home/them/images/{0}\tkind {1}\n"), ".tsv"),
        (lambda rows: "".join(f"{path},{label}{'.0' * (i % 2)}\n" for i, (path, label) in enumerate(rows)), ".csv"),
        (as_yaml, ".yaml"),
    ],
)
def test_lists_give_their_own_split(root, tmp_path, text, ending):
    source = load_images(find_images(root, tmp_path / "cache", write_lists(root, text, ending)), 9, tmp_path / "cache")
    assert_holds(source, make_splits(3, 4, 2, 9))
    assert source.class_names == NAMES


def test_numbers_as_labels_decide_the_order_and_may_merge_folders(root, tmp_path):
    def relabelled(labels):
        lists = write_lists(root, lambda rows: "".join(f"{path} {labels[label]}\n" for path, label in rows))
        return find_images(root, tmp_path, lists).class_names

    assert relabelled([10, 2, 9]) == ["class_01", "class_02", "class_00"]
    assert relabelled([10, 2, 2]) == ["2", "10"]


def test_cubs_index_files_need_no_flag(root, tmp_path):
    rows = [(path, int(side == "train")) for side in ("test", "train") for path, _ in entries(root, side)]
    (cub := tmp_path / "CUB_200_2011").mkdir()
    root.rename(cub / "images")
    for column, name in enumerate(("images.txt", "train_test_split.txt")):
        (cub / name).write_text("".join(f"{number} {row[column]}\n" for number, row in enumerate(rows, 1)))
    assert_holds(load_images(find_images(cub, tmp_path), 9, tmp_path / "cache"), make_splits(3, 4, 2, 9))


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (lambda test, train: test + "class_00/gone.png 0\n", "gone.png"),
        (lambda test, train: test + train.splitlines()[0], "in both"),
        (lambda test, train: test + "what is this\n", "what is this"),
        (lambda test, train: test.replace(" 2\n", "\n"), "only some"),
        (lambda test, train: test[: test.index("class_02")], "class_02"),
        (lambda test, train: test.replace(" 2\n", " n/a\n", 1), "except for 'n/a'"),
        (lambda test, train: "", "no images"),
    ],
)
def test_a_faulty_list_is_refused(root, tmp_path, change, word):
    train, test = write_lists(root, lines("{0} {1}\n"))
    test.write_text(change(test.read_text(), train.read_text()))
    with refused(test, word):
        find_images(root, tmp_path, [train, test])


@pytest.mark.slow
def test_a_run_goes_by_what_the_lists_hold_and_not_by_their_paths(sarl, root, tmp_path):
    write_lists(root, lines("{0} {1}\n"))
    flags = (
        "--model sgd --backbone mnistmlp --dataset seq-folder --task_sizes 1 2 --image_size 9 --data_dir",
        root,
        "--cache_path",
        tmp_path,
    )
    run = sarl.train(*flags, "--train_list train.txt --test_list test.txt")
    assert run.result["tasks"] == [{"0": 4}, {"1": 4, "2": 4}] and run.result["test_images"] == [2, 4]
    train, test = write_lists(root, as_yaml, ".yaml")
    assert sarl.train(*flags, "--train_list", train, "--test_list", test).folder == run.folder
    assert "give both" in sarl.refused(*flags, "--train_list", train)
