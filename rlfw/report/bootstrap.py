"""The aggregates of Agarwal et al. 2021, and their stratified bootstrap intervals.

Scores come as strata: one array `[..., runs]` per task. Each task weighs the same, however many
runs it has.
"""

from collections.abc import Callable, Sequence

import numpy as np

from rlfw.core.estimate import Estimate
from rlfw.core.types import Array

Strata = Sequence[Array]
Statistic = Callable[[Strata], Array]

RESAMPLES = 2000
_HUMAN = 100.0
_TAILS = (2.5, 97.5)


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
    """The 95% percentile interval, `[2, ...]`. None if a task has one run, and so no spread."""
    if min(each.shape[-1] for each in strata) < 2:
        return None
    rng = np.random.default_rng(0)
    drawn = [each[..., _draw(rng, each.shape[-1], resamples)] for each in strata]
    return np.percentile(statistic(drawn), _TAILS, axis=-1)


def estimate(statistic: Statistic, strata: Strata) -> Estimate:
    return _estimate(statistic(strata), bounds(statistic, strata))


def improvement(ours: Strata, theirs: Strata) -> Estimate:
    """The chance that a run of ours scores above one of theirs, on a task taken at random.

    A tie counts as half.
    """
    wins = [(np.sign(x[:, None] - y) + 1) / 2 for x, y in zip(ours, theirs, strict=True)]
    value = np.mean([table.mean() for table in wins])
    if min(min(table.shape) for table in wins) < 2:
        return Estimate(float(value))
    rng = np.random.default_rng(0)
    drawn = [
        (_shares(rng, table.shape[0]) @ table * _shares(rng, table.shape[1])).sum(axis=-1)
        for table in wins
    ]
    return _estimate(value, np.percentile(np.mean(drawn, axis=0), _TAILS).round(12))


def _draw(rng: np.random.Generator, runs: int, resamples: int) -> Array:
    return rng.integers(runs, size=(resamples, runs))


def _shares(rng: np.random.Generator, runs: int) -> Array:
    """The share of each resample that each run makes up, `[resamples, runs]`."""
    cells = _draw(rng, runs, RESAMPLES) + runs * np.arange(RESAMPLES)[:, None]
    return np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape) / runs


def _estimate(value: Array | np.floating, ends: Array | None) -> Estimate:
    return Estimate(float(value), *([] if ends is None else ends.tolist()))
