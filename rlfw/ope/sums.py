"""The running sums of a log, from which every off-policy estimate is computed."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from rlfw.core.state import State
from rlfw.core.types import Array

MIN_UNUSUAL_REWARDS = 100
"""How many rewards must differ from the usual one for a verdict."""

# `r` is the reward and `w` the weight; `r by w2` is the reward, weighted by w squared. All but
# the first two leave out the rows that have no propensity.
Series = Literal[
    "logged", "dm", "ips", "dr", "lift", "w", "residual", "r", "r by w", "r by w2", "r by w3"
]
_SERIES: tuple[Series, ...] = get_args(Series)
_BLOCK_ROWS = 16_384  # Rows.
_CLUSTERED_SERIES: tuple[Series, ...] = ("logged", "dm", "ips", "dr", "lift", "r by w")
# Units are hashed into this many clusters, which are as independent as the units are.
CLUSTERS = 4096
_STATE_ARRAYS = ("moments", "origins", "ranges", "rewards", "counts", "clusters")


class Moments(NamedTuple):
    """The weighted mean and central moments of a series."""

    weight: float
    """The sum of the weights."""
    mean: float
    squares: float
    """The weighted sum of the squared distances from the mean."""
    cubes: float

    def about(self, centre: float) -> "Moments":
        """Returns the moments about `centre` in place of the mean."""
        gap = self.mean - centre
        squares = self.squares + self.weight * gap * gap
        return Moments(
            self.weight, centre, squares, self.cubes + gap * (2 * self.squares + squares)
        )

    @property
    def skew(self) -> float:
        """The third moment over the second: 1 - 2p for clicks at rate p.

        It is how fast the variance grows as the mean is tilted up.
        """
        return self.cubes / self.squares if self.squares else 0.0


def _summarise(values: Array, weights: Array) -> Array:
    """Reduces values and weights, `[series, rows]`, to `[4, series]` in the order of `Moments`."""
    weight = weights.sum(1)
    mean = (weights * values).sum(1) / np.where(weight, weight, 1)
    gaps = values - mean[:, None]
    squares = weights * gaps * gaps
    return np.array([weight, mean, squares.sum(1), (squares * gaps).sum(1)])


def _merge(first: Array, second: Array) -> Array:
    """Combines two results of `_summarise`, by the pairwise formulas of Pébay 2008."""
    weight, gap = first[0] + second[0], second[1] - first[1]
    old, new = np.array([first[0], second[0]]) / np.where(weight, weight, 1)
    between = first[0] * new * gap * gap
    cubes = gap * (between * (old - new) + 3 * (old * second[2] - new * first[2]))
    return np.array(
        [weight, first[1] + new * gap, first[2] + second[2] + between, first[3] + second[3] + cubes]
    )


def doubly_robust(
    reward: Array, propensity: Array, chance: Array, predicted: Array, expected: Array
) -> Array:
    """Each row's DR term (Dudík et al. 2014), or its direct term where the propensity is NaN."""
    weight = np.where(np.isnan(propensity), 0, np.divide(chance, propensity, dtype=float))
    terms: Array = expected + weight * np.subtract(reward, predicted, dtype=float)
    return terms


class EstimatorSums:
    """Accumulates the moments of each `Series` over a log's rows.

    Its size is fixed, and how the rows are chunked changes it only by rounding.
    """

    def __init__(self, clustered: Sequence[Series] = _CLUSTERED_SERIES) -> None:
        """Only the `clustered` series are also summed by unit, which takes most of the size."""
        self.rows, self._clustered = 0, clustered
        self._moments = np.zeros((4, len(_SERIES)))
        # Each series' first value. Sums of distances from it stay exact for rewards far from 0.
        self._origins = np.full(len(_SERIES), np.nan)
        self._ranges = np.array([[np.inf], [-np.inf]]).repeat(len(_SERIES), 1)
        self._rewards, self._counts = np.zeros(0), np.zeros(0)
        self._clusters = np.zeros((2, len(clustered), CLUSTERS))
        """Each cluster's weight, and its weighted sum of distances from the origin."""
        self.has_units = False

    def add(
        self,
        *,
        reward: Array,
        propensity: Array,
        chance: Array,
        predicted: Array,
        expected: Array,
        unit: Array | None = None,
        against: Array | None = None,
    ) -> None:
        """Adds logged rows. Each argument is `[rows]`.

        `propensity` is the logging policy's probability of the logged action, or NaN.
        `chance` is the evaluated policy's. `predicted` is the reward model's value
        for that action, and `expected` its mean under the evaluated policy. Rows with the same
        `unit`, other than 0, need not be independent. The lift is over the logging policy, or over
        one whose `chance` and `expected` are `against`, `[2, rows]`.
        """
        other = (propensity, predicted) if against is None else against
        columns = np.array([reward, propensity, chance, predicted, expected, *other], float)
        unit = np.zeros(len(reward), np.uint64) if unit is None else unit
        self.has_units |= bool(unit.any())
        own = np.arange(self.rows, self.rows + len(reward), dtype=np.uint64)
        cluster = (np.where(unit, unit, own) % CLUSTERS).astype(int)
        # A sum that overflows becomes an estimate that is missing.
        with np.errstate(over="ignore", invalid="ignore"):
            for start in range(0, len(reward), _BLOCK_ROWS):
                self._add(
                    columns[:, start : start + _BLOCK_ROWS], cluster[start : start + _BLOCK_ROWS]
                )

    def _add(self, columns: Array, cluster: Array) -> None:
        reward, propensity, chance, predicted, expected, other_chance, other_expected = columns
        known = ~np.isnan(propensity)
        every, w = np.ones(len(reward)), np.where(known, chance / propensity, 0)
        other_w = np.where(known, other_chance / propensity, 1)
        series: dict[Series, tuple[Array, Array]] = {
            "logged": (reward, every),
            "dm": (expected, every),
            "ips": (w * reward, known),
            "dr": (doubly_robust(reward, propensity, chance, predicted, expected), known),
            "lift": (expected - other_expected + (w - other_w) * (reward - predicted), known),
            "w": (w, known),
            "residual": (reward - predicted, known),
            "r": (reward, known),
            "r by w": (reward, w),
            "r by w2": (reward, w * w),
            "r by w3": (reward, w * w * w),
        }
        values, weights = (np.array([series[name][i] for name in _SERIES]) for i in (0, 1))
        counted = weights > 0
        fresh = np.isnan(self._origins) & counted.any(1)
        self._origins[fresh] = values[fresh, counted[fresh].argmax(1)]
        distances = np.where(counted, values - self._origins[:, None], 0)
        self._moments = _merge(self._moments, _summarise(distances, weights))
        for row, index in enumerate(map(_SERIES.index, self._clustered)):
            weighted = weights[index] * distances[index]
            self._clusters[0, row] += np.bincount(cluster, weights[index], CLUSTERS)
            self._clusters[1, row] += np.bincount(cluster, weighted, CLUSTERS)
        self._ranges[0] = np.minimum(self._ranges[0], np.where(counted, values, np.inf).min(1))
        self._ranges[1] = np.maximum(self._ranges[1], np.where(counted, values, -np.inf).max(1))
        self._count_rewards(reward[known])
        self.rows += len(reward)

    def _count_rewards(self, reward: Array) -> None:
        # With more distinct values than this, enough differ from whichever is the usual one.
        if len(self._rewards) <= MIN_UNUSUAL_REWARDS:
            rewards, which = np.unique(np.append(self._rewards, reward), return_inverse=True)
            counts = np.bincount(which, np.append(self._counts, np.ones(len(reward))))
            self._rewards = rewards[: MIN_UNUSUAL_REWARDS + 1].copy()
            self._counts = counts[: MIN_UNUSUAL_REWARDS + 1].astype(float)

    @property
    def unusual(self) -> int | None:
        """How many rewards differ from the commonest. None if they take too many values to tell."""
        if len(self._rewards) > MIN_UNUSUAL_REWARDS:
            return None
        return int(self._counts.sum() - self._counts.max(initial=0))

    def moments(self, series: Series) -> Moments:
        index = _SERIES.index(series)
        weight, distance, squares, cubes = self._moments[:, index].tolist()
        return Moments(
            weight, float(self._origins[index]) + distance if weight else 0, squares, cubes
        )

    def by_unit(self, series: Series) -> tuple[Array, Array]:
        """Each unit's weight in the series, and the weighted sum of its distances from the mean."""
        weight, sums = self._clusters[:, self._clustered.index(series)]
        gaps = sums - weight * self._moments[1, _SERIES.index(series)]
        return weight[weight > 0], gaps[weight > 0]

    def extremes(self, series: Series) -> tuple[float, float]:
        least, most = self._ranges[:, _SERIES.index(series)].tolist()
        return least, most

    def get_state(self) -> State:
        arrays = {name: getattr(self, f"_{name}").copy() for name in _STATE_ARRAYS}
        return {"rows": self.rows, "has_units": self.has_units} | arrays

    def set_state(self, state: State) -> None:
        self.rows, self.has_units = int(state["rows"]), state["has_units"]
        for name in _STATE_ARRAYS:
            setattr(self, f"_{name}", np.array(state[name], float))


class PairedSums:
    """The sums of two policies on the same rows, each with its lift over the other."""

    def __init__(self) -> None:
        self.first, self.second = (EstimatorSums(("logged", "dr", "lift")) for _ in range(2))

    def add(self, logged: Mapping[str, Array], first: Array, second: Array) -> None:
        """Takes each policy's `chance` and `expected`, and the rest of `EstimatorSums.add`."""
        self.first.add(**logged, chance=first[0], expected=first[1], against=second)
        self.second.add(**logged, chance=second[0], expected=second[1], against=first)
