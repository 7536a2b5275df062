"""Detects concept drift from an agent's prediction errors, and chooses how much to forget."""

import math
from dataclasses import asdict, dataclass

import numpy as np

from rlfw.agents.bandit.base import Rows
from rlfw.core.state import State
from rlfw.core.types import Array

# A longer batch is subsampled, since it would only show changes that are too small to matter.
_MAX_ROWS = 8192

_ARM_BUCKETS, _COUNTED_ARMS = 64, 4096
_FEATURE_CLIP = 3.0
_PRIOR_ROWS = 20
# Errors are also compared with the rewards' variance, since small ones do little harm.
_VARIANCE_DISCOUNT = 0.99
# Until an agent has learned this many rows, its errors show that it is learning, and not a change.
_WARMUP_ROWS = 3000

# The trend of the errors is taken over about five days, or this many rows if that is more.
_TREND_DISCOUNT, _TREND_ROWS = 0.8, 1500
_ROWS_PER_STEP, _MAX_ROWS_PER_STEP = 200, 4000
# In standard deviations: the CUSUM's allowance and threshold, and the lag at which a rate stays.
_ALLOWANCE, _THRESHOLD, _TARGET = 0.5, 4.5, 0.2
_INITIAL_RATE, _MIN_RATE, _MAX_RATE, _STEP = 0.08, 0.005, 0.5, 0.07
# Steps for which a lag may last at the highest rate, before the discount is given up.
_PATIENCE = 8

# A network's choices favour its own errors, which looks like a lag. So no discount begins while
# the squared errors are this far below their mean, and one ends if they grow by this factor.
_LEARNING, _HARM, _BIAS_DISCOUNT = 0.7, 1.5, 0.995

# A sudden change has at least this z-score, and a squared one this many times the usual largest.
_SUDDEN, _BEYOND_USUAL = 4.5, 4.0
_MIN_KEPT = 0.02


@dataclass
class _DriftState:
    rate: float = 0.0
    """Minus the logarithm of the daily discount."""
    cusum: float = 0.0
    score: float = 0.0
    """The recent lag, in standard deviations."""
    steps_at_most: int = 0
    bias: float = 0.0
    """The part of `score` that a discount has failed to remove."""
    error: float = 0.0
    """The recent mean squared error."""
    error_before: float = 0.0
    """What `error` was when the discount began."""
    surprise: float = 0.0
    """The largest squared z-score that a batch usually has."""
    variance: float = 0.0
    rows: int = 0
    weight: float = 0.0
    """The discounted number of rows."""
    # Sums since the rate was last set.
    step_rows: int = 0
    lag: float = 0.0
    lag_variance: float = 0.0


class DriftDetector:
    """Detects drift from the errors on rows that are not yet learned, summed by arm and feature.

    While nothing changes, one day's sums say nothing of the next day's. If they keep their
    direction, the agent lags: a CUSUM (Page 1954) then starts a discount, whose rate follows the
    same statistic. If one day's sums are far beyond chance, it forgets nearly all at once.
    """

    def __init__(self, context_size: int, arms: int, arm_features: int) -> None:
        self._buckets = 0 if arm_features else min(arms, _ARM_BUCKETS)
        shape = (self._buckets or arm_features + 1, context_size + 1)
        names = ("trend", "trend_mass", "mass", "noise")
        self._sums: dict[str, Array] = {name: np.zeros(shape) for name in names}
        self._sums["arm_rows"] = np.zeros(_COUNTED_ARMS)
        self._now = _DriftState()

    def update(self, new: Rows, error: Array, days: int) -> float:
        """Takes a batch, and returns the factor on the weight of all earlier rows.

        The rows come `days` after the last ones, and `error` is their rewards less the predictions.
        """
        subsample = slice(None, None, len(error) // _MAX_ROWS + 1)
        new, error = new.take(subsample), error[subsample]
        sums, now, rows = self._sums, self._now, len(error)
        variance = float(np.var(new.reward, dtype=float))
        now.variance = max(variance, now.variance * _VARIANCE_DISCOUNT**days)
        arms, contexts = self._terms(new)
        if not self._buckets:
            error = self._without_new_arm_errors(error, new.action % _COUNTED_ARMS, days)
        unit = np.float64(np.abs(error).max() or 1)  # So that float32 holds the squares.
        weighted, squares = arms * (error / unit).astype("f4")[:, None], np.square(contexts)
        total, noise = unit * (weighted.T @ contexts), unit**2 * (np.square(weighted).T @ squares)
        mass = np.square(arms).T @ squares

        kept = self._kept_after_sudden_change(total, noise, mass)
        if now.rows >= _WARMUP_ROWS:
            self._track_lag(error, self._trend(arms, contexts))
        else:
            kept = 1.0
        discount = kept * math.exp(-now.rate * days)
        sums["mass"] = discount * sums["mass"] + mass
        sums["noise"] = discount * sums["noise"] + noise
        recent = max(_TREND_DISCOUNT**days, 1 - rows / _TREND_ROWS)
        # A sudden change makes the trend so far meaningless.
        trend_weight = float(kept > 0.5 and now.rows >= _WARMUP_ROWS)
        for name, more in (("trend", total), ("trend_mass", mass)):
            sums[name] = (recent * sums[name] + more) * trend_weight
        now.rows, now.weight = now.rows + rows, discount * now.weight + rows
        return discount

    def _without_new_arm_errors(self, error: Array, arm: Array, days: int) -> Array:
        """Removes each new arm's mean error, which is its own and says nothing of its features."""
        today, before = np.bincount(arm, minlength=_COUNTED_ARMS), self._sums["arm_rows"]
        self._sums["arm_rows"] = _VARIANCE_DISCOUNT**days * before + today
        mean = np.bincount(arm, error)[arm] / today[arm]
        rest: Array = error - mean * (1 - (1 + today[arm] / (before[arm] + 1)) ** -0.5)
        return rest

    def _terms(self, rows: Rows) -> tuple[Array, Array]:
        if not self._buckets:
            return _with_ones(rows.arm_features), _with_ones(rows.context)
        one_hot = np.eye(self._buckets, dtype="f4")[rows.action % self._buckets]
        return one_hot, _with_ones(rows.context)

    def _trend(self, arms: Array, contexts: Array) -> Array:
        """Returns the error that the last days' errors predict for each row."""
        slopes = self._sums["trend"] / (self._sums["trend_mass"] + _PRIOR_ROWS)
        unit = np.abs(slopes).max() or np.float64(1)
        trend: Array = unit * np.vecdot(arms @ (slopes / unit).astype("f4"), contexts)
        return trend

    def _track_lag(self, error: Array, trend: Array) -> None:
        """Sums the lag, which is the errors times their trend, and tests it every so many rows."""
        now, lags = self._now, error * trend
        now.lag += float(lags.sum())
        share = min(1, len(error) / _TREND_ROWS) if now.error else 1
        now.error += share * (float(np.mean(np.square(error))) - now.error)
        variance = max(lags @ lags, now.variance * (trend @ trend))
        # The agent's own error is the same in all of these rows.
        now.lag_variance += float(variance) * (1 + len(error) / now.weight)
        now.step_rows += len(error)
        if now.step_rows < _ROWS_PER_STEP:
            return
        # On a long day, a lag too small to matter would be significant.
        variance = now.lag_variance * max(1, now.step_rows / _MAX_ROWS_PER_STEP)
        score = now.lag / math.sqrt(variance) if variance else 0.0
        now.step_rows, now.lag, now.lag_variance = 0, 0.0, 0.0
        self._set_rate(score)

    def _set_rate(self, score: float) -> None:
        """Starts, adjusts or ends the discount, given the lag's latest z-score."""
        now = self._now
        now.score, now.bias = now.score + (score - now.score) / 5, now.bias * _BIAS_DISCOUNT
        lag = score - now.bias
        now.steps_at_most = now.steps_at_most + 1 if now.rate == _MAX_RATE and lag > 1 else 0
        if not now.rate:
            learning = now.error < _LEARNING * self._mean_square()
            now.cusum = 0.0 if learning else max(0.0, now.cusum + lag - _ALLOWANCE)
            if now.cusum > _THRESHOLD:
                now.rate, now.cusum, now.error_before = _INITIAL_RATE, 0.0, now.error
        elif now.error > _HARM * now.error_before or now.steps_at_most > _PATIENCE:
            now.rate, now.bias = 0.0, max(now.bias, now.score)
        else:
            rate = min(_MAX_RATE, now.rate * math.exp(_STEP * min(lag - _TARGET, 20)))
            now.rate = rate if rate >= _MIN_RATE else 0.0

    def _mean_square(self) -> float:
        return float(self._sums["noise"][:, -1].sum() / max(1, self._sums["mass"][:, -1].sum()))

    def _kept_after_sudden_change(self, total: Array, noise: Array, mass: Array) -> float:
        """Returns the share of the past to keep, which is 1 if nothing changed suddenly."""
        before, noise_before = self._sums["mass"], self._sums["noise"]
        if not (seen := (before > 100) & (mass > 0)).any():
            return 1.0
        # Where rewards are rare, a few hundred rows can lack their noise altogether.
        least = max(self._mean_square(), self._now.variance / 4)
        usual = mass[seen] * np.maximum(noise_before[seen] / before[seen], least)
        variance = np.maximum(noise[seen], usual) * (1 + mass[seen] / before[seen])
        squares = np.zeros(mass.shape)
        squares[seen] = np.square(total[seen]) / np.maximum(variance, np.finfo(float).tiny)
        # Where new arms or the weekday often bring surprises, it takes a larger one.
        now, bound = self._now, _SUDDEN**2 + 2 * math.log(max(1, seen.sum() / 50))
        bound = max(bound, _BEYOND_USUAL * now.surprise)
        now.surprise += (min(float(squares.max()), bound) - now.surprise) / 10
        changed = (squares > bound).any(axis=1)
        share = mass[changed, -1].sum() / mass[:, -1].sum()
        return max(_MIN_KEPT, float(1 - share) ** 10)

    def get_state(self) -> State:
        return {name: sums.copy() for name, sums in self._sums.items()} | {"now": asdict(self._now)}

    def set_state(self, state: State) -> None:
        """Restores a state, but drops sums that were taken for other features or arms."""
        self._now = _DriftState(**state["now"])
        if state["mass"].shape == self._sums["mass"].shape:
            self._sums = {name: state[name].copy() for name in self._sums}


def _with_ones(features: Array) -> Array:
    padded = np.ones((len(features), features.shape[1] + 1), np.float32)
    np.clip(features, -_FEATURE_CLIP, _FEATURE_CLIP, out=padded[:, :-1])
    return padded
