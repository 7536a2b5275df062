"""Statistics that several packages share: a mean with its interval, and running moments."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rlfw.core.types import Array


class Estimate(NamedTuple):
    """A value with its 95% interval, whose ends are None where the data cannot give them."""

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


@dataclass(frozen=True)
class Moments:
    """The count, mean and variance of some rows. Adding two gives those of all their rows."""

    count: float
    mean: Array
    variance: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        return cls(len(rows), rows.mean(axis=0, dtype=float), rows.var(axis=0, dtype=float))

    def __add__(self, other: "Moments") -> "Moments":
        """The pairwise update of Chan et al. 1979."""
        count = self.count + other.count
        share, shift = other.count / count, other.mean - self.mean
        within = self.variance + share * (other.variance - self.variance)
        between = share * (1 - share) * np.square(shift)
        return Moments(count, self.mean + share * shift, within + between)
