"""The figures printed in the SARL paper, for the rows whose settings are the paper's."""

import csv
from collections import defaultdict
from collections.abc import Hashable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from utils.results.contrasts import shown
from utils.results.groups import Group

CITATION = "Sarfraz, Arani and Zonooz, ICLR 2025"


class Published(NamedTuple):
    """One cell of the paper. `flags` are what its run changes in the method's presets."""

    table: int
    flags: dict[str, str]
    metric: str
    mean: float
    std: float
    note: str

    @property
    def suspect(self) -> bool:
        return self.note.startswith("suspect")


@cache
def _cells() -> dict[tuple[Hashable, ...], list[Published]]:
    cells: dict[tuple[Hashable, ...], list[Published]] = defaultdict(list)
    with Path(__file__).with_name("paper_results.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            flags = dict(word.split("=") for word in row["flags"].split())
            cell = Published(
                int(row["table"]), flags, row["metric"], float(row["mean"]), float(row["std"]), row["note"]
            )
            buffer_size = int(row["buffer_size"]) if row["buffer_size"] else None
            cells[row["protocol"], row["dataset"], row["model"], buffer_size].append(cell)
    return dict(cells)


def published(group: Group) -> dict[str, Published]:
    """The paper's cells for this row by metric: none, unless it ran in full on the official data as the paper did."""
    benchmark = group.benchmark
    if not (group.official and group.defaults) or benchmark.provisional or group.settings.get("source_hash"):
        return {}
    changed = (group.changed.keys() & group.defaults.keys()) - {"revision"}
    return {
        cell.metric: cell
        for cell in _cells().get((benchmark.protocol, benchmark.dataset, group.model, group.buffer_size), ())
        if changed <= cell.flags.keys()
        and all(shown(group.settings.get(flag)) in allowed.split("|") for flag, allowed in cell.flags.items())
    }
