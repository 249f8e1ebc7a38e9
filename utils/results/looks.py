"""How each method is drawn. Its colour follows from its name, so it is the same in every figure of a paper.

The colours stay apart under protanopia, deuteranopia and tritanopia. Grey print loses them, so each method of a figure
also has a marker of its own.
"""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import Any

from utils.results.naming import METHODS

# Okabe and Ito's palette without its yellow, then four colours that are far from those under all three deficiencies.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"),
    *("#663311", "#bbaa55", "#551177", "#9988ff"),
)
BUILT_IN_COLOURS = 9  # the others are kept for the user's own methods
MARKERS = "osD^vPX<>p*dhx+12348"
CLEAR_MARKERS = 11  # the others are used only when these run out
DASHES = ("-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
FILLS = ("full", "none", "left", "bottom")
HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----", "oo", "||||", "++")

# Each line goes through the built-in colours once. The methods that are most often compared share a line.
_FIRST = (
    *("derpp", "sarl", "er", "clser", "er_ace", "scommer", "joint", "sgd", "sarl_plus"),
    *("xder", "sarl_online", "mir", "icarl", "lucir", "bic", "gdumb", "fdr", "der"),
)
_PLACES = {model: place for place, model in enumerate(dict.fromkeys([*_FIRST, *METHODS]))}


def _place(model: str) -> int:
    return _PLACES.get(model, len(_PLACES) + zlib.crc32(model.encode(errors="replace")))


def looks(models: Sequence[str]) -> list[dict[str, Any]]:
    """The line properties of each series, given its method.

    A method's further series keep its colour and marker, and change the filling and the dashes. In a figure of one
    method, such as an ablation, they take other colours and markers too.
    """
    markers: dict[str, int] = {}
    for model in sorted(set(models), key=_place):
        usual = _place(model) % CLEAR_MARKERS
        markers[model] = next((at for at in [usual, *range(len(MARKERS))] if at not in markers.values()), usual)
    drawn: Counter[str] = Counter()
    found = []
    for model in models:
        place, variant = _place(model), drawn[model]
        drawn[model] += 1
        palette = range(BUILT_IN_COLOURS) if model in _PLACES else range(BUILT_IN_COLOURS, len(COLOURS))
        shift = variant if len(markers) == 1 else 0
        found.append(
            {
                "color": COLOURS[(palette[place % len(palette)] + shift) % len(COLOURS)],
                "marker": MARKERS[(markers[model] + shift) % len(MARKERS)],
                "linestyle": DASHES[(place // BUILT_IN_COLOURS * (model in _PLACES) + variant) % len(DASHES)],
                "fillstyle": FILLS[variant % len(FILLS)],
            }
        )
    return found
