"""Prepares rewards for learning: standardises their scale, and caps their outliers."""

import math
from dataclasses import dataclass
from types import ModuleType
from typing import Self

import numpy as np
from scipy.special import gammaln, softmax

from rlfw.core.state import State
from rlfw.core.types import Array

# The rewards' sizes are counted in bins of a quarter of an octave, over all that a float32 holds.
_BINS, _BINS_PER_OCTAVE = 1024, 4
# The cap on outliers is at least 2.5 times this quantile of the sizes, and more while
# there are few of them.
_QUANTILE, _MIN_CAP, _ENOUGH = 0.95, 2.5, 60
# How alike the arms' rates of outliers are, as a gamma prior's shape, and how likely that is.
_SHAPES = np.array([0.05, 0.5, 5, 50, 1000])
_PRIOR = np.log([0.01, 0.02, 0.12, 0.25, 0.6])


@dataclass(frozen=True)
class RewardScale:
    """Converts between rewards and a model's outputs, whatever the rewards' scale.

    An output is in standard deviations from `mean`, or if `log`, in log odds from it.
    """

    log: bool
    mean: float = 0.5
    deviation: float = 0.0
    # The discounted count, mean and sum of squared deviations of all rewards so far.
    rows: float = 0.0
    level: float = 0.0
    scatter: float = 0.0

    def updated(self, reward: Array, discount: float) -> Self:
        """Returns the scale after more rewards, with the earlier ones discounted.

        The deviation shrinks no faster than the discount, or a good policy's even rewards would
        blow up the rest.
        """
        reward, earlier = reward.astype(np.float64), discount * self.rows
        rows = earlier + len(reward)
        level = self.level + float(np.sum(reward - self.level)) / rows
        scatter = discount * self.scatter + earlier * (level - self.level) ** 2
        scatter += float(np.sum((reward - level) ** 2))

        mean, deviation = level, math.sqrt(scatter / rows)
        if deviation < self.deviation * discount:
            mean, deviation = self.mean, self.deviation * discount
        elif self.log:
            # A moving centre would shift every prediction, which the network would have to undo.
            mean = self.mean if self.deviation else (level * rows + 1) / (rows + 2)
        return type(self)(self.log, mean, deviation, rows, level, scatter)

    @property
    def spread(self) -> float:
        """The standard deviation of all rewards so far."""
        return math.sqrt(self.scatter / self.rows) if self.rows else 0.0

    @property
    def unit(self) -> float:
        """The size of a typical difference between rewards."""
        return self.deviation or abs(self.mean) or 1.0

    @property
    def offset(self) -> float:
        """What is added to an output to give the prediction that the loss sees."""
        return math.log(self.mean / (1 - self.mean)) if self.log else 0.0

    def target(self, reward: Array) -> Array:
        return reward if self.log else (reward - np.float64(self.mean)) / self.unit

    def predicted(self, output: Array, xp: ModuleType = np) -> Array:
        """Converts outputs to the units of `target`."""
        if not self.log:
            return output
        probability: Array = (1 + xp.tanh((output + self.offset) / 2)) / 2
        return probability

    def error(self, output: Array, reward: Array) -> Array:
        error: Array = self.predicted(output) - self.target(reward)
        return error

    def loss(self, output: Array, reward: Array) -> Array:
        if not self.log:
            return self.error(output, reward) ** 2
        logit = output + self.offset
        log_loss: Array = np.logaddexp(0, logit) - reward * logit
        return log_loss

    def reward(self, output: Array, xp: ModuleType = np) -> Array:
        return self.predicted(output, xp) if self.log else self.mean + self.unit * output


class OutlierCap:
    """Keeps a rare, huge reward from deciding a policy, while the target stays the mean reward.

    A model learns capped rewards, and what the cap took is added back to its predictions. That
    excess is shared among the arms, as far as their own outliers do not show them to differ (a
    gamma-Poisson model, as in credibility theory). The cap grows with the root of the number of
    rewards, so in the end the model learns even the largest by itself.
    """

    def __init__(self, slots: int) -> None:
        self._origin: float | None = None
        """The first day's median, from which sizes are measured."""
        self._sums = {
            "sizes": np.zeros((1, _BINS)),
            "squares": np.zeros((1, 2)),  # Of the excesses above the origin, and of those below.
            "excess": np.zeros((slots + 1, 2)),
            "exposure": np.zeros((slots + 1, 3)),  # Rows, capped distances, and their sizes.
        }
        self._rates, self._direction = np.zeros(slots + 1), 0.0

    def capped(self, reward: Array, slot: Array, reused: Array) -> Array:
        """Records new rewards, and returns them capped. The slots `reused` have new arms."""
        if self._origin is None:
            self._origin = float(np.quantile(reward, 0.5, method="lower"))
        distance, sums = reward.astype(np.float64) - self._origin, self._sums
        for by_slot in (sums["excess"], sums["exposure"]):  # Their past still counts for all arms.
            by_slot[-1] += by_slot[reused].sum(axis=0)
            by_slot[reused] = 0
        bins = np.log2(np.abs(distance[distance != 0])) * _BINS_PER_OCTAVE + _BINS // 2
        today = np.bincount(bins.clip(0, _BINS - 1).astype(int), minlength=_BINS)
        sums["sizes"] += today
        usual = max(
            _size_quantile(sums["sizes"][0]), _size_quantile(today) if len(bins) >= 100 else 0
        )
        count = max(1, sums["sizes"].sum())
        cap = usual * max(_MIN_CAP * max(1, _ENOUGH / count), math.sqrt(count) / 10)
        kept = distance.clip(-cap, cap)
        for column, values in enumerate((None, kept, np.abs(kept))):
            sums["exposure"][:, column] += np.bincount(slot, values, len(self._rates))
        beyond = np.flatnonzero(kept != distance)
        excess = np.maximum(np.outer(distance[beyond] - kept[beyond], [1, -1]), 0)
        np.add.at(sums["excess"], slot[beyond], excess)
        sums["squares"] += np.sum(excess**2, axis=0)
        self._solve()
        return np.where(kept == distance, reward, self._origin + kept).astype(reward.dtype)

    def discount(self, factor: float) -> None:
        if factor != 1:
            for sums in self._sums.values():
                sums *= factor
            self._solve()

    def _solve(self) -> None:
        """Updates each slot's rate of excess from the sums."""
        rows, distances, sizes = self._sums["exposure"].T
        # Where rewards lie on one side of the origin, as revenue does, outliers come with them.
        one_sided = abs(distances.sum()) > 0.8 * sizes.sum()
        self._direction = float(np.sign(distances.sum())) if one_sided else 0.0
        self._rates[:] = 0
        for sign, excess, squares in zip(
            (1, -1), self._sums["excess"].T, *self._sums["squares"], strict=True
        ):
            if squares and excess.any():
                self._rates += sign * _shrunk_rates(excess, squares, sizes if one_sided else rows)

    def excess(self, predicted: Array, slots: Array, xp: ModuleType) -> Array | float:
        """Returns what to add to predictions `[rows, arms]` of capped rewards."""
        if self._origin is None or not self._rates.any():
            return 0.0
        rates: Array = xp.take(self._rates, slots)
        if self._direction:
            rates = rates * xp.maximum(self._direction * (predicted - self._origin), np.float64(0))
        return rates

    def get_state(self) -> State:
        return {name: sums.copy() for name, sums in self._sums.items()} | {"origin": self._origin}

    def set_state(self, state: State) -> None:
        self._origin = state["origin"]
        self._sums = {name: state[name].copy() for name in self._sums}
        self._solve()


def _size_quantile(counts: Array) -> float:
    """Returns `_QUANTILE` of a histogram of sizes, but never one of the two largest sizes."""
    total = counts.sum()
    place = np.searchsorted(np.cumsum(counts), max(min(_QUANTILE * total, total - 2), total / 2))
    return float(2 ** ((place + 1 - _BINS // 2) / _BINS_PER_OCTAVE))


def _shrunk_rates(excess: Array, squares: float, exposure: Array) -> Array:
    """Returns the posterior mean of each slot's excess per exposure, and last the pooled one."""
    size, pooled = squares / excess.sum(), excess.sum() / exposure.sum()
    events, expected, shape = excess[:-1] / size, exposure[:-1] * pooled / size, _SHAPES[:, None]
    evidence = gammaln(shape + events) - gammaln(shape) + shape * np.log(shape)
    evidence -= (shape + events) * np.log(shape + expected)
    factors = softmax(_PRIOR + evidence.sum(axis=1)) @ ((shape + events) / (shape + expected))
    rates: Array = pooled * np.append(factors, 1)
    return rates
