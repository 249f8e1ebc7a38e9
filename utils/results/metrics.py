"""The metrics of a run, from its accuracy matrices. An undefined metric is None, never 0."""

from collections.abc import Iterable, Sequence
from statistics import fmean

Matrix = Sequence[Sequence[float | None]]

LABELS = {
    "class_il": "Class-IL accuracy",
    "task_il": "Task-IL accuracy",
    "full_test": "Accuracy over all test images",
    "avg_incremental": "Average incremental accuracy",
    "aaa": "Average anytime accuracy (AAA)",
    "forgetting": "Forgetting (just learned - final)",
    "forgetting_max": "Forgetting (best - final, Mammoth's)",
    "backward_transfer": "Backward transfer",
    "stability": "Stability",
    "plasticity": "Plasticity",
    "trade_off": "Stability-plasticity trade-off",
}


def mean(values: Iterable[float | None]) -> float | None:
    """The mean, unless there are no values or one is missing."""
    given = list(values)
    known = [value for value in given if value is not None]
    return fmean(known) if known and len(known) == len(given) else None


def _drop(earlier: Sequence[float | None], final: float | None) -> float | None:
    known = [value for value in earlier if value is not None]
    return None if final is None or len(known) < len(earlier) else max(known) - final


def full_test_curve(class_il: Matrix, nested: bool, test_images: Sequence[int] | None) -> list[float | None]:
    """After each task, the accuracy over the test images of all tasks so far, of which task k has `test_images[k]`."""

    def pooled(row: Sequence[float | None]) -> float | None:
        scored = [(accuracy, n) for accuracy, n in zip(row, test_images or (), strict=False) if accuracy is not None]
        total = sum(n for _, n in scored)
        return 100 * sum(round(accuracy * n / 100) for accuracy, n in scored) / total if total else None

    return [row[-1] if nested else pooled(row) for row in class_il]


def compute_metrics(
    class_il: Matrix, task_il: Matrix, nested: bool = False, test_images: Sequence[int] | None = None
) -> dict[str, float | None]:
    """Row t of a matrix is the accuracy on tasks 0..t after task t. `nested` test sets each hold all earlier ones."""
    if not class_il:
        return dict.fromkeys(LABELS)
    final, earlier_tasks = class_il[-1], range(len(class_il) - 1)
    forgetting = mean(_drop([class_il[k][k]], final[k]) for k in earlier_tasks)
    stability = mean(final[:-1])
    plasticity = mean(row[-1] for row in class_il)
    full_test = full_test_curve(class_il, nested, test_images)
    trade_off = None
    if stability is not None and plasticity is not None and stability + plasticity > 0:
        trade_off = 2 * plasticity * stability / (plasticity + stability)
    return {
        "class_il": mean(final),
        "task_il": mean(task_il[-1]),
        "full_test": full_test[-1],
        "avg_incremental": mean(full_test),
        "aaa": mean(mean(row) for row in class_il),
        "forgetting": forgetting,
        "forgetting_max": mean(_drop([row[k] for row in class_il[k:]], final[k]) for k in earlier_tasks),
        "backward_transfer": None if forgetting is None else 0.0 - forgetting,
        "stability": stability,
        "plasticity": plasticity,
        "trade_off": trade_off,
    }
