"""Running totals, whose intervals hold however often they are looked at."""

import math
from typing import Self

import numpy as np
from scipy.special import ndtr, stdtrit

from rlfw.core.errors import counted
from rlfw.core.state import State
from rlfw.core.statistics import Estimate
from rlfw.core.types import Array
from rlfw.ope.evaluation import Caution, Evaluation, evaluate_pair, verdict_of
from rlfw.ope.sums import CLUSTERS, PairedSums

_ALPHA = 0.05
_PRIOR_ROWS = 2_000
"""The intervals are narrowest, against those for one look, at about eight times as many rows."""
_FEWEST_UNITS = 20


def anytime_level(rows: float) -> float:
    """Returns the level at which an interval for one look is a 95% confidence sequence.

    The boundary is Robbins's normal mixture, as in Waudby-Smith et al., "Time-uniform Central
    Limit Theory and Asymptotic Confidence Sequences" (2024).
    """
    time = max(rows, 1) / _PRIOR_ROWS
    deviations = math.sqrt((1 + 1 / time) * math.log((1 + time) / _ALPHA**2))
    return float(2 * ndtr(min(deviations, 8)) - 1)


def running_lift(sums: PairedSums, baseline: str, sign: int) -> Evaluation:
    """Evaluates the first policy's lift over the second, on all rows so far."""
    blank = Evaluation(sums.first.rows)
    return evaluate_pair(blank, sums, baseline, (), sign, anytime_level(sums.first.rows))


class HoldoutSums:
    """Compares the model's units with those held out. A unit may come back on any day."""

    def __init__(self) -> None:
        self._clusters = np.zeros((2, 2, CLUSTERS))
        """`[groups, 2, clusters]`: the rows and the rewards of units, the held-out group last."""
        self._days: dict[str, Array] = {}
        """`[groups, 2]`: the same for each day."""

    @classmethod
    def from_state(cls, state: State) -> Self:
        sums = cls()
        sums._clusters = state["clusters"].copy()
        sums._days = {day: np.array(totals) for day, totals in state["days"].items()}
        return sums

    def get_state(self) -> State:
        days = {day: totals.tolist() for day, totals in self._days.items()}
        return {"clusters": self._clusters, "days": days}

    def add(self, day: str, held_out: Array, unit: Array, reward: Array) -> None:
        cells = held_out * CLUSTERS + (unit % CLUSTERS).astype(int)
        sums = [np.bincount(cells, weights, 2 * CLUSTERS) for weights in (None, reward)]
        added = np.reshape(sums, (2, 2, CLUSTERS)).swapaxes(0, 1)
        self._clusters += added
        self._days[day] = self._days.get(day, 0) + added.sum(axis=2)

    def of_day(self, day: str) -> list[float | None]:
        """Returns the mean rewards of the model's group and of the holdout, if the day had any."""
        totals = self._days.get(day, np.zeros((0, 2))).tolist()
        return [reward / rows if rows else None for rows, reward in totals]

    def result(self, sign: int) -> Evaluation | None:
        """The groups are compared within each day, so their shares may change between days.

        The rows are those of the model's group, and `against_dr` is the holdout's mean reward.
        """
        days = np.array([totals for totals in self._days.values() if totals[:, 0].all()])
        if not len(days):
            return None
        rows, means = days[:, :, 0], days[:, :, 1] / days[:, :, 0]
        own, baseline = np.average(means, axis=0, weights=rows[:, 0]).tolist()
        lift, warnings = Estimate(own - baseline), []
        if (units := int(np.count_nonzero(self._clusters[:, 0], axis=1).min())) < _FEWEST_UNITS:
            message = f"A group has {counted(units, 'unit')}, and a verdict needs {_FEWEST_UNITS}."
            warnings.append(Caution("few_units", message, True, _FEWEST_UNITS / units))
        elif variance := self._variance(rows):
            quantile = float(stdtrit(units - 1, (1 + anytime_level(rows.sum())) / 2))
            width = quantile * math.sqrt(variance)
            lift = Estimate(lift.value, lift.value - width, lift.value + width)
        return Evaluation(
            int(rows[:, 0].sum()),
            verdict=verdict_of(lift, warnings, sign, rounding=1e-9 * abs(own)),
            warnings=tuple(warnings),
            lift=lift,
            against_dr=Estimate(baseline),
        )

    def _variance(self, rows: Array) -> float:
        """Both groups take the larger spread, as a small one may not have had its rare rewards."""
        counts, rewards = self._clusters[:, 0], self._clusters[:, 1]
        totals, units = counts.sum(axis=1), np.count_nonzero(counts, axis=1)
        gaps = rewards - counts * (rewards.sum(axis=1) / totals)[:, None]
        per_row = np.max(np.sum(gaps**2, axis=1) / totals * units / (units - 1))
        weights = rows[:, :1] / rows[:, 0].sum()
        return float(per_row * np.sum(weights**2 / rows))
