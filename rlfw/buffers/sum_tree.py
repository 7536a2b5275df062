"""Finds items in proportion to their masses, many at a time."""

import numpy as np

from rlfw.core.types import Array

# Each level costs a few calls into NumPy, so the tree is wide and shallow.
_WIDTH = 32


class SumTree:
    """A tree of sums. Each is recomputed from its children, so rounding errors cannot pile up."""

    def __init__(self, size: int) -> None:
        self._levels: list[Array] = []
        """`[nodes, children]`, from the leaves up."""
        while not self._levels or size > 1:
            size = -(-size // _WIDTH)
            self._levels.append(np.zeros((size, _WIDTH)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def get(self, slots: Array) -> Array:
        return np.take(self._levels[0], slots)

    def set(self, slots: Array, masses: Array | float) -> None:
        """Sets the masses of some slots. If a slot is named twice, its last mass counts."""
        for level in self._levels:
            level.reshape(-1)[slots] = masses
            slots = slots // _WIDTH
            if len(slots) > len(level):
                slots = np.unique(slots)
            masses = level[slots].sum(axis=1)

    def clear(self) -> None:
        for level in self._levels:
            level.fill(0)

    def find(self, shares: Array) -> Array:
        """The slots in which these shares of the total, from 0 to 1, lie. None has a mass of 0."""
        points, rows = shares * self.total, np.arange(len(shares))
        slots = np.zeros(len(shares), np.int64)
        for level in reversed(self._levels):
            ends = level[slots].cumsum(axis=1)
            # Rounding can carry a point past the last child that has any mass.
            points = np.minimum(points, np.nextafter(ends[:, -1], 0))
            child = (ends <= points[:, None]).sum(axis=1)
            points = points - np.where(child > 0, ends[rows, child - 1], 0)
            slots = slots * _WIDTH + child
        return slots
