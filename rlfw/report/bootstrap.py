"""The aggregates of Agarwal et al. 2021, and their stratified bootstrap intervals.

Scores come as strata: one array `[..., runs]` per task. Each task weighs the same, however many
runs it has.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import stdtrit

from rlfw.core.estimate import Estimate
from rlfw.core.types import Array

Strata = Sequence[Array]
Statistic = Callable[[Strata], Array]

RESAMPLES = 2000
_HUMAN = 100.0
_TAILS, _NORMAL = (2.5, 97.5), 1.96
_LEVEL = 0.985
"""Of each end. With 0.975, scores that have two peaks are covered too seldom."""
FEWEST_FOR_IQM = 5
"""Runs in all. Fewer too often come from one peak of two, and then say nothing of the other."""
_FEWEST_FOR_MEANS = 10, 100
"""Runs of each task, and in all. Fewer too often miss the long tail that a mean depends on."""


def iqm(strata: Strata) -> Array:
    """The mean of all runs but the lowest and the highest quarter, rounded down to whole runs."""
    scores, sizes = np.concatenate(strata, axis=-1), [each.shape[-1] for each in strata]
    count = scores.shape[-1]
    cut = count // 4
    if len(set(sizes)) == 1:
        return np.asarray(np.sort(scores)[..., cut : count - cut].mean(axis=-1))
    order = np.argsort(scores)
    weights = np.repeat(count / len(sizes) / np.array(sizes), sizes)[order]
    kept = np.diff(weights.cumsum(axis=-1).clip(cut, count - cut), prepend=cut)
    return np.asarray(np.average(np.take_along_axis(scores, order, -1), -1, kept))


def mean(strata: Strata) -> Array:
    return np.asarray(np.mean([each.mean(axis=-1) for each in strata], axis=0))


def median(strata: Strata) -> Array:
    """Of the tasks' means."""
    return np.asarray(np.median([each.mean(axis=-1) for each in strata], axis=0))


def optimality_gap(strata: Strata) -> Array:
    """By how much human-normalised scores fall short of 100, on average."""
    return mean([np.maximum(_HUMAN - each, 0) for each in strata])


def bounds(statistic: Statistic, strata: Strata, resamples: int = RESAMPLES) -> Array | None:
    """The 95% interval, `[2, ...]`. None if there are too few runs for one that holds.

    The percentile interval is too narrow for few runs, so it is stretched to Student's t
    (Hesterberg 2015), and reaches at least as far as the t interval on both sides.
    """
    sizes = np.array([each.shape[-1] for each in strata])
    of_each, in_all = (3, FEWEST_FOR_IQM) if statistic is iqm else _FEWEST_FOR_MEANS
    if sizes.min() < of_each or sizes.sum() < in_all:
        return None
    rng = np.random.default_rng(0)
    drawn = statistic([each[..., _draw(rng, each.shape[-1], resamples)] for each in strata])
    value, fewest = statistic(strata), sizes.min()
    reach = stdtrit(len(sizes) * (fewest - 1), _LEVEL) * np.sqrt(fewest / (fewest - 1))
    low, high = (np.percentile(drawn, _TAILS, axis=-1) - value) / _NORMAL
    spread = drawn.std(axis=-1)
    return np.asarray(
        value + reach * np.stack([np.minimum(low, -spread), np.maximum(high, spread)])
    )


def estimate(statistic: Statistic, strata: Strata) -> Estimate:
    """Runs that all have one score show no spread, which is not to say that there is none."""
    value, ends = float(statistic(strata)), bounds(statistic, strata)
    if ends is None or math.isclose(*ends, rel_tol=1e-12):
        return Estimate(value)
    return Estimate(value, *ends.tolist())


def _draw(rng: np.random.Generator, runs: int, resamples: int) -> Array:
    return rng.integers(runs, size=(resamples, runs))
