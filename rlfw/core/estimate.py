"""A figure with its 95% interval."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


class Estimate(NamedTuple):
    """`low` and `high` are None where the data cannot give them."""

    value: float
    low: float | None = None
    high: float | None = None


def mean_with_interval(values: Sequence[float]) -> Estimate:
    """The mean of `values`, with the interval of Student's t."""
    from scipy.special import stdtrit  # Here, so that help is quick.

    count, mean = len(values), statistics.fmean(values)
    if count < 2 or not math.isfinite(mean):
        return Estimate(mean)
    half = float(stdtrit(count - 1, 0.975)) * statistics.stdev(values) / math.sqrt(count)
    return Estimate(mean, mean - half, mean + half)
