"""The numbers behind `analyze`, as plain values. docs/analysis.md defines each."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.manifold import TSNE

from datasets.utils.class_names import CIFAR10_CLASSES, CIFAR100_SUPERCLASS
from utils.engine.evaluation import sparsity
from utils.experiments.representations import final_prototypes, stored_prototypes
from utils.experiments.trained import Trained

VEHICLES = {"airplane", "automobile", "ship", "truck", "vehicles_1", "vehicles_2"}
ANIMALS = {
    *("bird", "cat", "deer", "dog", "frog", "horse"),
    *("aquatic_mammals", "fish", "insects", "large_carnivores", "large_omnivores_and_herbivores", "medium_mammals"),
    *("non-insect_invertebrates", "reptiles", "small_mammals"),
}
MIN_EMBEDDED = 4


class Inapplicable(Exception):
    """A run has nothing to show in a figure. The message says why."""


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def cosines(vectors: np.ndarray) -> np.ndarray:
    return unit(vectors) @ unit(vectors).T


def pairs_of(matrix: np.ndarray) -> np.ndarray:
    """One value for each pair of different classes."""
    return matrix[np.triu_indices(len(matrix), 1)]


def plain(values: np.ndarray) -> Any:
    return values.astype(float).round(6).tolist()


def mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if values.size else None


class Analysis:
    """One method for each figure. The classes that have test images stand in one order, related ones together."""

    def __init__(self, trained: Trained) -> None:
        self.trained, self.layout = trained, trained.dataset.layout
        names = self.layout.class_names
        self.superclass = CIFAR100_SUPERCLASS if set(names) == set(CIFAR100_SUPERCLASS) else {}
        self.is_cifar = bool(self.superclass) or set(names) == set(CIFAR10_CLASSES)
        self.final = final_prototypes(trained)
        self.labels = sorted(self.final, key=self.place)

    def cluster(self, label: int) -> str:
        name = self.layout.class_names[label]
        kind = self.superclass.get(name, name) if self.is_cifar else None
        return "animals" if kind in ANIMALS else "vehicles" if kind in VEHICLES else "others"

    def place(self, label: int) -> tuple[str, str, int]:
        superclass = self.superclass.get(self.layout.class_names[label], "")
        return self.cluster(label), superclass, self.layout.original_labels[label]

    def names(self, labels: Sequence[int]) -> list[str]:
        return [self.layout.class_names[label] for label in labels]

    def prototypes(self, at_least: int) -> np.ndarray:
        if len(self.labels) < at_least:
            raise Inapplicable(f"it needs {at_least} classes with test images, and the run has {len(self.labels)}")
        return np.stack([self.final[label] for label in self.labels])

    def class_similarity(self) -> dict[str, Any]:
        matrix = cosines(self.prototypes(2))
        return {"classes": self.names(self.labels), "matrix": plain(matrix), "mean": mean(pairs_of(matrix))}

    def stored_prototypes(self) -> dict[str, Any]:
        if not (kept := stored_prototypes(self.trained)):
            raise Inapplicable("it has stored no prototypes")
        if len(labels := [label for label in self.labels if label in kept]) < 2:
            raise Inapplicable("fewer than 2 classes have both a stored prototype and test images")
        stored, final = (np.stack([source[label] for label in labels]) for source in (kept, self.final))
        before, after = pairs_of(cosines(stored)), pairs_of(cosines(final))
        return {
            "classes": self.names(labels),
            "stored": plain(cosines(stored)),
            "final": plain(cosines(final)),
            "cosine_to_final": mean((unit(stored) * unit(final)).sum(1)),
            "correlation": float(np.corrcoef(before, after)[0, 1]) if before.std() and after.std() else None,
        }

    def clusters(self) -> dict[str, Any]:
        if not self.is_cifar:
            raise Inapplicable("its classes are not those of CIFAR-10 or CIFAR-100")
        matrix, cluster = cosines(self.prototypes(2)), np.array([self.cluster(label) for label in self.labels])
        animals, vehicles = cluster == "animals", cluster == "vehicles"
        if not (animals.any() and vehicles.any()):
            raise Inapplicable("it has not yet seen both animals and vehicles")
        return {
            "within_animals": mean(pairs_of(matrix[animals][:, animals])),
            "within_vehicles": mean(pairs_of(matrix[vehicles][:, vehicles])),
            "between": mean(matrix[animals][:, vehicles]),
        }

    def tsne(self) -> dict[str, Any]:
        directions = unit(self.prototypes(MIN_EMBEDDED))
        perplexity = min(30, (len(directions) - 1) / 3)
        points = TSNE(perplexity=perplexity, init="random", method="exact", random_state=0).fit_transform(directions)
        return {
            "classes": self.names(self.labels),
            "clusters": [self.cluster(label) for label in self.labels] if self.is_cifar else None,
            "points": plain(points),
            "perplexity": perplexity,
        }

    def superclasses(self) -> dict[str, Any]:
        if not self.superclass:
            raise Inapplicable("its classes are not those of CIFAR-100")
        tasks = {}
        for task, report in enumerate(self.trained.result["method"]):
            known = self.layout.class_names[: self.layout.seen_after(task)]
            if any((found := report.get("similar_classes", {})).values()):
                tasks[str(task + 1)] = count_relatives(found, known)
        if not tasks:
            raise Inapplicable("it has recorded no similar classes")
        return {"tasks": {task: shares(counts) for task, counts in tasks.items()}, **shares(sum(tasks.values()))}

    def sparsity(self) -> dict[str, Any]:
        stages = sparsity(self.trained.model, self.trained.dataset, self.labels) if self.labels else {}
        if not stages:
            raise Inapplicable("it has no test images, or its backbone no activations of backbone.ops")
        return stages


def count_relatives(similar: Mapping[str, Sequence[str]], known: Sequence[str]) -> np.ndarray:
    """How many (class, similar class) pairs there are, how many share a superclass, and how many would by chance."""
    counts = np.zeros(3)
    for name, found in similar.items():
        relatives = {other for other in known if CIFAR100_SUPERCLASS[other] == CIFAR100_SUPERCLASS[name]} - {name}
        counts += len(found), len(relatives.intersection(found)), len(found) * len(relatives) / (len(known) - 1)
    return counts


def shares(counts: Any) -> dict[str, Any]:
    pairs, shared, by_chance = counts.tolist()
    return {"pairs": int(pairs), "shared": shared / pairs, "chance": by_chance / pairs}


PARTS: list[Callable[[Analysis], dict[str, Any]]] = [
    Analysis.class_similarity,
    Analysis.stored_prototypes,
    Analysis.clusters,
    Analysis.tsne,
    Analysis.superclasses,
    Analysis.sparsity,
]


def analyse(trained: Trained) -> dict[str, Any]:
    """The numbers of each figure under its name, or else the reason under `skipped`."""
    analysis = Analysis(trained)
    untested = [label for label in range(analysis.layout.seen_after(trained.last_task)) if label not in analysis.final]
    numbers: dict[str, Any] = {"without_test_images": analysis.names(untested), "skipped": {}}
    for part in PARTS:
        try:
            numbers[part.__name__] = part(analysis)
        except Inapplicable as reason:
            numbers["skipped"][part.__name__] = str(reason)
    return numbers
