"""The figures of `report`: their numbers, size, title, limits and colours."""

import csv
from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from PIL import Image
from result_fixtures import report_text, write_run

from utils.experiments.collect import collect
from utils.results import figures
from utils.results.figure_options import FigureOptions
from utils.results.groups import compare
from utils.results.looks import COLOURS, looks
from utils.results.naming import METHODS


def drawn(folder, *plots, **options):
    (comparison,) = compare(collect([folder])[0])
    return [drawing.figure for drawing in figures.draw(comparison, FigureOptions(plots, **options))]


def test_figures_show_the_means_and_deviations(tmp_path):
    for seed, matrix in enumerate([[[90], [20, 80]], [[70], [40, 100]]]):
        write_run(tmp_path, seed=seed, matrix=matrix, n_tasks=2, extra={"cost": {"training_flops": 3e12}})
    write_run(tmp_path, seed=2, matrix=[[1]], n_tasks=2, status="failed")
    all_six = drawn(tmp_path, *figures.PLOTS)
    curve, bias, matrix, bars, flops, time = (figure.axes[0] for figure in all_six)
    assert list(curve.lines[0].get_ydata()) == [80, 60]
    band = curve.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((60 - 200**0.5, 80 + 200**0.5))
    assert matrix.images[0].get_array().tolist() == [[80, None], [30, 90]]
    assert [bar.get_width() for bar in bars.patches][:2] == [30, 85]
    assert list(bias.lines[0].get_ydata()) == pytest.approx([100 / 3, 200 / 3])
    assert (flops.lines[0].get_xydata().tolist(), flops.get_xlabel()) == ([[3, 60]], "Training TFLOPs")
    assert time.lines[0].get_xydata().tolist() == [[100.5, 60]]
    saved = [[round(point["mean"]) for point in figure.numbers] for figure in all_six]
    assert saved == [[80, 60], [33, 67], [80, 30, 90], [30, 85, 43], [60], [60]]


@pytest.mark.parametrize("width", [None, 8])
def test_the_axis_labels_of_a_single_matrix_stand_beside_it(tmp_path, width):
    write_run(tmp_path, matrix=[[90], [20, 80]], n_tasks=2)
    (figure,) = drawn(tmp_path, "matrix", width=width)
    figure.draw_without_rendering()
    boxes = {text.get_text(): text.get_window_extent() for text in figure.findobj(Text) if text.get_text()}
    panel, half_an_inch = figure.axes[0].get_window_extent(), figure.dpi / 2
    assert 0 < panel.x0 - boxes["After learning task"].x1 < half_an_inch
    assert panel.x0 < boxes["Task tested"].x0 and 0 < panel.y0 - boxes["Task tested"].y1 < half_an_inch


def test_a_figure_names_its_measure_and_takes_a_title_and_limits(tmp_path):
    write_run(tmp_path, n_tasks=2, extra={"setting": "domain-il", "full_test": [91, 47]})
    (figure,) = drawn(tmp_path, "accuracy", title="", xlim=(1, 3), ylim=(20, 95))
    axes = figure.axes[0]
    assert (axes.get_ylabel(), axes.get_xlim(), axes.get_ylim()) == ("Domain-IL accuracy (%)", (1, 3), (20, 95))
    assert figure.get_suptitle() == ""
    (figure,) = drawn(tmp_path, "accuracy", title="Mine", metric="avg_incremental")
    assert (figure.get_suptitle(), figure.axes[0].get_ylabel()) == ("Mine", "Full test accuracy (%)")
    assert list(figure.axes[0].lines[0].get_ydata()) == [91, 47]


@pytest.mark.slow
def test_a_figure_is_saved_in_its_size_with_its_numbers_names_and_order(tmp_path, capsys):
    for model in ("er", "sarl"):
        write_run(tmp_path / "runs", model, n_tasks=2)
    flags = "--plots accuracy --figure_size 3.25x2.5 --names sarl==Ours --order sarl --colors sarl=#ff0000"
    report_text(capsys, tmp_path / "runs", "--figures", tmp_path, *flags.split())
    (picture,) = tmp_path.glob("*.png")
    assert picture.name == "seq-cifar10-paper-protocol-2-tasks_accuracy-over-tasks.png"
    with Image.open(picture) as image:
        assert image.size == (650, 500) and (np.asarray(image)[..., :3] == (255, 0, 0)).all(2).any()
    assert b"/MediaBox [ 0 0 234 180 ]" in picture.with_suffix(".pdf").read_bytes()
    rows = [
        (row["series"], row["mean"]) for row in csv.DictReader(picture.with_suffix(".csv").read_text().splitlines())
    ]
    assert rows == [("'=Ours", "90.0"), ("'=Ours", "50.0"), ("ER", "90.0"), ("ER", "50.0")]


def test_a_method_keeps_its_colour_and_no_two_series_look_alike_in_grey():
    rng, models = np.random.default_rng(0), [*METHODS, "mine", "mine_too"]
    alone = {model: looks([model])[0]["color"] for model in models}
    assert alone["mine"] not in {alone[model] for model in METHODS}
    for _ in range(200):
        shown = rng.choice(rng.choice(models, rng.integers(1, 21)), rng.integers(1, figures.MAX_SERIES + 1)).tolist()
        found = looks(shown)
        assert all(found[shown.index(model)]["color"] == alone[model] for model in shown)
        assert len({(look["marker"], look["fillstyle"], look["linestyle"]) for look in found}) == len(shown)
        assert len({found[shown.index(model)]["marker"] for model in shown}) == len(set(shown))


# Machado, Oliveira and Fernandes (2009), at full severity, on linear RGB.
VISION = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
    "tritanopia": [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
}
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])


@pytest.mark.parametrize("vision", VISION)
def test_the_colours_stay_apart_under_colour_blindness(vision):
    rgb = np.array([to_rgb(colour) for colour in COLOURS])
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = (linear @ np.transpose(VISION[vision])).clip(0, 1) @ TO_XYZ.T / TO_XYZ.sum(1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    lab = np.stack([116 * y, 500 * (x - y), 200 * (y - z)], axis=1)
    assert min(np.linalg.norm(one - other) for one, other in combinations(lab, 2)) > 15
