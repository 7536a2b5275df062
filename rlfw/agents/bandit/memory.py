"""The neural bandit's replay memory, which keeps a new day from erasing the earlier ones."""

from collections.abc import Callable

import numpy as np

from rlfw.agents.bandit.base import Rows
from rlfw.core.state import State
from rlfw.core.types import Array

# A row that is predicted perfectly still counts as if it had this share of the mean error.
_MIN_ERROR = 0.5


class ReplayMemory:
    """A weighted sample that stands for all rows so far, and favours those with large errors.

    Whatever favours a row is undone by its weight, so a weighted sum over the memory is an
    unbiased estimate of the sum over the whole discounted history.
    """

    def __init__(self, context_size: int, arm_features: int) -> None:
        self._size = 0
        self._columns: dict[str, Array] = {
            "context": np.empty((0, context_size), np.float32),
            "action": np.empty(0, np.int64),
            "arm_features": np.empty((0, arm_features), np.float32),
            "reward": np.empty(0, np.float32),
            "weight": np.empty(0),
            "error": np.empty(0),
            "day": np.empty(0, np.int32),
            "unit": np.empty(0, np.uint64),
        }

    def __len__(self) -> int:
        return self._size

    @property
    def rows(self) -> Rows:
        return Rows(*(self._columns[name][: self._size] for name in Rows._fields))

    @property
    def weight(self) -> Array:
        """The number of rows of the history that each row stands for."""
        return self._columns["weight"][: self._size]

    @property
    def error(self) -> Array:
        """The size of each row's error when it was last predicted."""
        return self._columns["error"][: self._size]

    def discount(self, factor: float) -> None:
        self.weight[:] *= factor

    def append(self, rows: Rows, day: int = 0, unit: Array | int = 0) -> None:
        """`day` and `unit` serve only to find the rows again, when they must be removed."""
        end, added = self._size + len(rows.action), {"weight": 1, "error": 0, "day": day}
        for name, values in (rows._asdict() | added | {"unit": unit}).items():
            column = self._columns[name]
            if end > len(column):
                self._columns[name] = np.empty((end + end // 4, *column.shape[1:]), column.dtype)
                self._columns[name][: self._size] = column[: self._size]
            self._columns[name][self._size : end] = values
        self._size = end

    def importance(self) -> Array:
        """Returns a distribution over the rows, which follows weight times error."""
        typical = self.weight @ self.error / self.weight.sum()
        importance: Array = self.weight * (self.error + _MIN_ERROR * typical + 1e-12)
        importance /= importance.sum()
        return importance

    def subsample(self, limit: int, rng: np.random.Generator) -> None:
        """Keeps `limit` rows, drawn by importance, and reweights them to undo that."""
        if self._size > limit > 0:
            probability = _inclusion_probabilities(self.importance(), limit)
            surplus = self._size - limit
            dropped = np.zeros(self._size, bool)
            dropped[systematic_sample(1 - probability, surplus, rng)] = True
            np.divide(self.weight, probability, out=self.weight, where=probability > 0)
            holes = np.flatnonzero(dropped[:limit])
            movers = limit + np.flatnonzero(~dropped[limit:])[: len(holes)]
            for column in self._columns.values():
                column[holes] = column[movers]
        self._size = min(self._size, limit)

    def get_state(self) -> State:
        return {name: column[: self._size].copy() for name, column in self._columns.items()}

    def set_state(self, state: State) -> None:
        self._size = len(state["action"])
        self._columns = {name: state[name].copy() for name in self._columns}

    def without_rows(
        self, load: Callable[[str], Array], dropped: Callable[[Array, Array], Array]
    ) -> State:
        """Returns a saved state without the rows that `dropped` marks, or `{}` if it has none."""
        kept = ~dropped(load("day"), load("unit"))
        return {} if kept.all() else {name: load(name)[kept] for name in self._columns}


def systematic_sample(mass: Array, count: int, rng: np.random.Generator) -> Array:
    """Draws `count` ascending indices at even steps through `mass`.

    The number of times that an index is drawn is within 1 of its expectation.
    """
    cumulative = np.cumsum(mass)
    points = (np.arange(count) + rng.random()) / count * cumulative[-1]
    indices: Array = np.searchsorted(cumulative[:-1], points, side="right")
    return indices


def _inclusion_probabilities(importance: Array, total: int) -> Array:
    """Returns probabilities that sum to `total`, in proportion to `importance` but at most 1."""
    ascending = np.sort(np.maximum(importance, np.finfo(float).tiny))
    surplus = len(importance) - total
    # The importance that has probability 1, if the smallest `surplus + k` rows share `k` places.
    thresholds = np.cumsum(ascending)[surplus:] / np.arange(1, total + 1)
    probability: Array = np.minimum(1, np.maximum(importance, ascending[0]) / thresholds.min())
    return probability
