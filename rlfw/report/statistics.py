"""Aggregate scores, their intervals, and the test that names a winner.

The aggregates and their stratified bootstrap follow Agarwal et al. 2021. Scores come as strata:
one array `[..., runs]` per task. Each task weighs the same, however many runs it has.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from statistics import NormalDist, harmonic_mean

import numpy as np
from scipy.special import stdtr, stdtrit

from rlfw.core.statistics import Estimate
from rlfw.core.types import Array

Strata = Sequence[Array]
Statistic = Callable[[Strata], Array]

MIN_SEEDS = 3
"""The seeds that each setting needs before a winner is named."""
MIN_RUNS_FOR_IQM = 5
"""The runs in all that an IQM's interval needs. Fewer too often all come from one peak of two."""
THRESHOLD = 0.02
"""The largest one-sided p with which a leader beats a rival.

A leader must beat every rival, so the worst case is a tie of two, either of which may lead by luck
(Hung and Fithian 2019). That allows 2.5% however many settings there are. The rest is room for
the two tests' approximations.
"""

# Runs of each task, and in all. Fewer too often miss the long tail that a mean depends on.
_MIN_RUNS_FOR_MEANS = 10, 100
_RESAMPLES = 2000
_HUMAN = 100.0
_PERCENTILES, _Z_95 = (2.5, 97.5), 1.96
# The t quantile at each end of an interval. With 0.975, two-peaked scores are covered too seldom.
_T_QUANTILE = 0.985
_RANK_PENALTY = 10
# Limits a task's runs times those of its smaller side. The exact test takes its square in time.
_LARGEST_EXACT = 2000


def iqm(strata: Strata) -> Array:
    """The interquartile mean: leaves out the lowest and highest quarter of runs, rounded down."""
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
    """The median of the tasks' mean scores."""
    return np.asarray(np.median([each.mean(axis=-1) for each in strata], axis=0))


def atari_5(strata: Strata, weights: Sequence[float]) -> Array:
    """Estimates the median of 57 games from human-normalised scores (Aitchison et al. 2023)."""
    logs = [np.log10(1 + np.maximum(each.mean(axis=-1), 0)) for each in strata]
    return np.asarray(10 ** np.tensordot(weights, logs, 1) - 1)


def optimality_gap(strata: Strata) -> Array:
    """The mean amount by which human-normalised scores fall short of 100."""
    return mean([np.maximum(_HUMAN - each, 0) for each in strata])


def bounds(statistic: Statistic, strata: Strata, resamples: int = _RESAMPLES) -> Array | None:
    """The 95% bootstrap interval, `[2, ...]`, or None if there are too few runs for one.

    The percentile interval is too narrow for few runs, so it is stretched to Student's t
    (Hesterberg 2015), and reaches at least as far as the t interval on both sides.
    """
    sizes = np.array([each.shape[-1] for each in strata])
    of_each, in_all = (3, MIN_RUNS_FOR_IQM) if statistic is iqm else _MIN_RUNS_FOR_MEANS
    if sizes.min() < of_each or sizes.sum() < in_all:
        return None
    rng = np.random.default_rng(0)
    picks = [rng.integers(size, size=(resamples, size)) for size in sizes]
    drawn = statistic([each[..., pick] for each, pick in zip(strata, picks, strict=True)])
    value, fewest = statistic(strata), sizes.min()
    reach = stdtrit(len(sizes) * (fewest - 1), _T_QUANTILE) * np.sqrt(fewest / (fewest - 1))
    low, high = (np.percentile(drawn, _PERCENTILES, axis=-1) - value) / _Z_95
    spread = drawn.std(axis=-1)
    return np.asarray(
        value + reach * np.stack([np.minimum(low, -spread), np.maximum(high, spread)])
    )


def estimate(statistic: Statistic, strata: Strata) -> Estimate:
    """A statistic with its interval. Equal scores get none, as their true spread is unknown."""
    value, ends = float(statistic(strata)), bounds(statistic, strata)
    if ends is None or math.isclose(*ends, rel_tol=1e-12):
        return Estimate(value)
    return Estimate(value, *ends.tolist())


def probability_of_improvement(ours: Strata, theirs: Strata) -> Estimate:
    """The probability that a run of ours scores above one of theirs, on a random task.

    A tie counts as half. The interval is Wilson's, with the largest variance that any scores can
    give this statistic (Birnbaum and Klose 1957).
    """
    wins = [(np.sign(x[:, None] - y) + 1) / 2 for x, y in zip(ours, theirs, strict=True)]
    probability = float(np.mean([table.mean() for table in wins]))
    pairs = [min(table.shape) for table in wins]
    if min(pairs) < 2:
        return Estimate(probability)
    pull = _Z_95**2 / (len(pairs) * harmonic_mean(pairs))
    centre = (probability + pull / 2) / (1 + pull)
    half = math.sqrt(pull * probability * (1 - probability) + pull**2 / 4) / (1 + pull)
    return Estimate(probability, round(centre - half, 12), round(centre + half, 12))


def p_value(ours: Strata, theirs: Strata) -> float:
    """The one-sided p-value for our scores being higher than theirs.

    Games are compared by ranks alone, since one game's scores can dwarf the others'.
    On one task, Welch's test has the power for few seeds. An outlier blinds it, so strong evidence
    from the ranks counts too.
    """
    by_ranks = max(_mann_whitney(ours, theirs), _brunner_munzel(ours, theirs))
    if len(ours) > 1:
        return by_ranks
    (x,), (y,) = ours, theirs
    return min(_welch(x.mean() - y.mean(), [x, y]), _RANK_PENALTY * by_ranks)


def _welch(lead: float, samples: Sequence[Array]) -> float:
    """Welch's one-sided t-test of `lead`, a sum or difference of the means of `samples`."""
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    if not (variance := variances.sum()):
        return float(lead <= 0)
    each = [len(sample) - 1 for sample in samples]
    # Satterthwaite's degrees of freedom are too many for three runs with unequal spreads.
    freedom = max(min(each), 1 / ((variances / variance) ** 2 / each).sum() - 0.5)
    return float(stdtr(freedom, -lead / math.sqrt(variance)))


def _brunner_munzel(ours: Strata, theirs: Strata) -> float:
    """A rank test that allows for unequal spreads, but needs more runs than Mann-Whitney."""
    tables = [np.sign(x[:, None] - y) for x, y in zip(ours, theirs, strict=True)]
    placements = [table.mean(axis) for table in tables for axis in (0, 1)]
    return _welch(sum(table.mean() for table in tables), placements)


def _mann_whitney(ours: Strata, theirs: Strata) -> float:
    """The stratified Mann-Whitney test: exact for few runs, a normal approximation for many."""
    tasks = [(_ranks(np.concatenate([x, y])), len(x)) for x, y in zip(ours, theirs, strict=True)]
    observed = sum(int(ranks[:count].sum()) for ranks, count in tasks)
    if all(len(r) * min(count, len(r) - count) <= _LARGEST_EXACT for r, count in tasks):
        probabilities = functools.reduce(
            np.convolve, itertools.starmap(_rank_sum_distribution, tasks)
        )
        return min(1.0, float(probabilities[observed:].sum()))
    centre = sum(count * r.mean() for r, count in tasks)
    variance = sum(count * (len(r) - count) / (len(r) - 1) * r.var() for r, count in tasks)
    if not variance:
        return 1.0
    return NormalDist().cdf((centre - observed + 1) / math.sqrt(variance))


def _ranks(scores: Array) -> Array:
    """Twice each score's rank, so that the mean rank of tied scores is an integer too."""
    ordered = np.sort(scores)
    return np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right") + 1


def _rank_sum_distribution(ranks: Array, count: int) -> Array:
    """The probability of each sum, from 0 up, of `count` ranks taken at random."""
    if count > len(ranks) - count:
        rest = _rank_sum_distribution(ranks, len(ranks) - count)
        return np.pad(rest, (0, ranks.sum() + 1 - len(rest)))[::-1]
    ways = np.zeros((count + 1, np.sort(ranks)[-count:].sum() + 1))
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank]
    return np.asarray(ways[count] / ways[count].sum())
