"""What a few seeds say: a mean with its sample deviation, and a paired difference with its interval."""

import math
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from typing import NamedTuple


class Estimate(NamedTuple):
    """The mean of n values. One value has no deviation."""

    mean: float
    std: float | None
    n: int

    def interval(self) -> tuple[float, float] | None:
        """Student's 95% confidence interval of the mean."""
        if self.std is None:
            return None
        margin = _t_quantile(self.n - 1) * self.std / math.sqrt(self.n)
        return self.mean - margin, self.mean + margin


@cache
def _t_quantile(degrees: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees, 0.975))


def estimate(values: Iterable[float | None]) -> Estimate | None:
    """The estimate from those values that are defined, if any is."""
    known = [value for value in values if value is not None]
    if not known:
        return None
    n = len(known)
    mean = math.fsum(known) / n
    std = math.sqrt(math.fsum((value - mean) ** 2 for value in known) / (n - 1)) if n > 1 else None
    return Estimate(mean, std, n)


def paired(values: Mapping[Hashable, float], baseline: Mapping[Hashable, float]) -> Estimate | None:
    """The estimate of value minus baseline, over the seeds that both have."""
    return estimate(value - baseline[seed] for seed, value in values.items() if seed in baseline)
