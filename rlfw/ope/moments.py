"""Weighted means and central moments of a stream."""

from typing import NamedTuple

import numpy as np

from rlfw.core.types import Array


class Moments(NamedTuple):
    mass: float
    """The sum of the weights."""
    mean: float
    squares: float
    """The weighted sum of the squared distances from the mean."""
    cubes: float

    def about(self, centre: float) -> "Moments":
        """With the distances taken from `centre`."""
        gap = self.mean - centre
        squares = self.squares + self.mass * gap * gap
        return Moments(self.mass, centre, squares, self.cubes + gap * (2 * self.squares + squares))

    @property
    def lean(self) -> float:
        """How fast the variance grows as the mean is tilted up: 1 - 2p for clicks at rate p."""
        return self.cubes / self.squares if self.squares else 0.0


def summarise(values: Array, weights: Array) -> Array:
    """`[series, rows]` twice, to `[4, series]` in the order of `Moments`."""
    mass = weights.sum(1)
    mean = (weights * values).sum(1) / np.where(mass, mass, 1)
    gaps = values - mean[:, None]
    squares = weights * gaps * gaps
    return np.array([mass, mean, squares.sum(1), (squares * gaps).sum(1)])


def merge(first: Array, second: Array) -> Array:
    """The summary of two summaries' rows together, by the pairwise formulas of Pébay 2008."""
    mass, gap = first[0] + second[0], second[1] - first[1]
    old, new = np.array([first[0], second[0]]) / np.where(mass, mass, 1)
    between = first[0] * new * gap * gap
    cubes = gap * (between * (old - new) + 3 * (old * second[2] - new * first[2]))
    return np.array(
        [mass, first[1] + new * gap, first[2] + second[2] + between, first[3] + second[3] + cubes]
    )
