"""Running statistics of the columns of an array."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rlfw.core.types import Array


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
