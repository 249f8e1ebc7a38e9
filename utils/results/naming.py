"""What tables and figures call the methods and other settings, and in which order they stand."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from utils.results.contrasts import has_value, shown
from utils.results.groups import Comparison, Group, order

# The published names, in the order of a paper's table: the two bounds, the baselines by family, and SARL last.
METHODS = {
    **{"joint": "Joint", "sgd": "SGD", "lwf": "LwF", "ewc_on": "oEWC", "si": "SI", "agem": "A-GEM", "gem": "GEM"},
    **{"simplecil": "SimpleCIL", "slda": "SLDA", "fecam": "FeCAM", "ranpac": "RanPAC"},
    **{"gdumb": "GDumb", "icarl": "iCaRL", "bic": "BiC", "lucir": "LUCIR"},
    **{"mer": "MER", "la_maml": "La-MAML", "vrmcl": "VR-MCL"},
    **{"er": "ER", "mir": "MIR", "fdr": "FDR", "der": "DER", "derpp": "DER++", "xder": "X-DER", "er_ace": "ER-ACE"},
    **{"er_obc": "ER-OBC", "er_mkd": "ER-MKD", "ocm": "OCM", "gcr": "GCR", "dri": "DRI", "co2l": "Co²L"},
    **{"clser": "CLS-ER", "scommer": "SCoMMER", "sarl_online": "SARL (online)", "sarl": "SARL", "sarl_plus": "SARL+"},
}
VALUES = {
    **{"seq-digits": "Seq-Digits", "seq-mnist": "Seq-MNIST", "perm-mnist": "Perm-MNIST", "rot-mnist": "Rot-MNIST"},
    **{"seq-cifar10": "Seq-CIFAR10", "seq-cifar100": "Seq-CIFAR100", "seq-tinyimg": "Seq-TinyImg"},
    **{"gcil-cifar100": "GCIL-CIFAR100", "unif": "Uniform", "longtail": "Longtail"},
    **{"resnet18": "ResNet-18", "resnet18_kwta": "ResNet-18 (k-WTA)", "resnet32": "ResNet-32", "mnistmlp": "MLP"},
    **{"vit_small": "ViT-Small", "vit_small_kwta": "ViT-Small (k-WTA)"},
}
HEADERS = {
    **{"model": "Method", "dataset": "Dataset", "buffer_size": "Buffer", "backbone": "Backbone", "seed": "Seed"},
    **{"protocol": "Protocol", "n_tasks": "Tasks", "weight_dist": "Distribution"},
}
# A method or any other word, or a method with some of its settings, as in "sarl kw=0.3".
SELECTOR = re.compile(r"[^ =]+(?: [^ =]+=[^ =]+)*")

_IDS = {name.lower(): model for model, name in METHODS.items()}
_PLACES = {word: place for place, word in enumerate([*METHODS, *VALUES])}


def method_id(word: str) -> str:
    """The `--model` that a word means, which may be its published name."""
    return _IDS.get(word.lower(), word.replace("-", "_"))


def selects(selector: str, group: Group) -> bool:
    model, *conditions = selector.split(" ")
    wanted = (condition.partition("=") for condition in conditions)
    return group.model in (model, method_id(model)) and all(
        flag in group.settings and has_value(group.settings[flag], text) for flag, _, text in wanted
    )


def closest(selectors: Iterable[str], group: Group) -> str | None:
    """Of the selectors that fit the row, the one that names the most settings."""
    return max((one for one in selectors if selects(one, group)), key=lambda one: one.count(" "), default=None)


@dataclass(frozen=True)
class Naming:
    """The user's own names and order, by selector. What they leave out has its published name and place."""

    renamed: Mapping[str, str] = field(default_factory=dict)
    order: Sequence[str] = ()

    def header(self, flag: str) -> str:
        return self.renamed.get(flag, HEADERS.get(flag, flag))

    def value(self, value: Hashable) -> str:
        return self.renamed.get(shown(value), VALUES.get(shown(value), shown(value)))

    def method(self, group: Group) -> str:
        """A row keeps the marks of its origin and version, but for a source hash that the user has given a name."""
        if (selector := closest(self.renamed, group)) is None:
            return group.marked(METHODS.get(group.model, group.model))
        return group.marked(self.renamed[selector], code=" source_hash=" not in selector)

    def baseline(self, model: str) -> str:
        names = {method_id(selector): name for selector, name in self.renamed.items()}
        return names.get(model, METHODS.get(model, model))

    def chosen_place(self, group: Group) -> int:
        selector = closest(self.order, group)
        return len(self.order) if selector is None else self.order.index(selector)

    def method_place(self, group: Group) -> tuple:
        return self.chosen_place(group), _PLACES.get(group.model, len(_PLACES)), group.model, len(group.changed)

    def value_place(self, value: Hashable) -> tuple:
        word = shown(value)
        chosen = self.order.index(word) if word in self.order else len(self.order)
        return chosen, _PLACES.get(word, len(_PLACES)), order(value)

    def applied(self, comparisons: Sequence[Comparison], published_order: bool = False) -> list[Comparison]:
        """The tables with their rows named and sorted. Two methods that would share a name also show their ids."""
        groups = [group for comparison in comparisons for group in comparison.groups]
        titles = {group: self.method(group) for group in groups}
        owners = defaultdict(set)
        for group, title in titles.items():
            owners[title].add(group.name)
        for group, title in titles.items():
            group.given_name = title if len(owners[title]) == 1 else f"{title} ({group.name})"

        def place(group: Group) -> tuple:
            return order(group.buffer_size), self.method_place(group) if published_order else self.chosen_place(group)

        return [replace(one, title=self._title(one), groups=sorted(one.groups, key=place)) for one in comparisons]

    def _title(self, comparison: Comparison) -> str:
        dataset = comparison.benchmark.dataset
        return self.value(dataset) + comparison.title.removeprefix(str(dataset))
