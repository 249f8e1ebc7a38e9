"""`main.py predict CHECKPOINT IMAGE_OR_FOLDER`: class names with probabilities."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from utils.atomic import write_text
from utils.errors import Refusal
from utils.experiments.evaluate import checkpoint_parser
from utils.flag_types import positive_int
from utils.results.spreadsheet import text_cell
from utils.results.tables import printable

HEADER = ("image", "rank", "class", "probability")
BATCH = 64

Row = tuple[str, int, str, float]


def run(argv: list[str]) -> int:
    parser = checkpoint_parser("predict", "Classify images among the classes that a checkpoint has learned.")
    parser.add_argument("images", type=Path, nargs="+", help="image files, or folders of them")
    parser.add_argument("--top", "--top_k", type=positive_int, default=3, help="classes per image (default: 3)")
    parser.add_argument("--format", choices=["text", "csv"], help="default: csv if --output ends in .csv, else text")
    parser.add_argument("--output", type=Path, help="a file to write, in place of printing")
    args = parser.parse(argv)
    rows = _predict(args.checkpoint, args.device, args.models_dir, _files(args.images), args.top)
    as_csv = args.format == "csv" or (not args.format and args.output and args.output.suffix.lower() == ".csv")
    text = _csv(rows) if as_csv else _table(rows)
    if args.output:
        write_text(args.output, text)
    else:
        print(text, end="")
    return 0


def _files(paths: Sequence[Path]) -> list[Path]:
    from datasets.utils.image_folder import list_images

    files = []
    for path in paths:
        if not path.exists():
            raise Refusal(f"{path} does not exist")
        if not (found := list_images(path) if path.is_dir() else [path]):
            raise Refusal(f"{path} holds no images")
        files += found
    return files


def _predict(checkpoint: Path, device: str, models_dir: str | None, files: Sequence[Path], top: int) -> list[Row]:
    from datasets.utils.images import read_as_trained
    from utils.experiments.trained import open_trained

    rows: list[Row] = []
    with open_trained(checkpoint, device, models_dir=models_dir) as trained:
        layout = trained.dataset.layout
        for start in range(0, len(files), BATCH):
            batch = files[start : start + BATCH]
            probabilities = trained.probabilities([read_as_trained(file, layout) for file in batch])
            best = probabilities.topk(min(top, probabilities.shape[1]))
            for file, labels, values in zip(batch, best.indices.tolist(), best.values.tolist(), strict=True):
                ranked = enumerate(zip(labels, values, strict=True), 1)
                rows += [(str(file), rank, layout.class_names[label], p) for rank, (label, p) in ranked]
    return rows


def _table(rows: Sequence[Row]) -> str:
    cells = [(printable(image), rank, printable(name), f"{p:.4f}") for image, rank, name, p in rows]
    return tabulate(cells, HEADER, disable_numparse=True) + "\n"


def _csv(rows: Sequence[Row]) -> str:
    output = io.StringIO()
    cells = [(text_cell(image), rank, text_cell(name), f"{p:.6f}") for image, rank, name, p in rows]
    csv.writer(output, lineterminator="\n").writerows([HEADER, *cells])
    return output.getvalue()
