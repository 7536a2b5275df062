"""Aggregate scores, their intervals, and the test that names a winner."""

import functools
import itertools
import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import stdtr, stdtrit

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


def improvement(ours: Strata, theirs: Strata) -> Estimate:
    """The chance that a run of ours scores above one of theirs, on a task taken at random.

    A tie counts as half. The interval is Wilson's, with the largest variance that any scores can
    give this statistic (Birnbaum and Klose 1957).
    """
    wins = [(np.sign(x[:, None] - y) + 1) / 2 for x, y in zip(ours, theirs, strict=True)]
    chance, pairs = float(np.mean([table.mean() for table in wins])), [min(w.shape) for w in wins]
    if min(pairs) < 2:
        return Estimate(chance)
    pull = _NORMAL**2 / (len(pairs) * statistics.harmonic_mean(pairs))
    centre = (chance + pull / 2) / (1 + pull)
    half = math.sqrt(pull * chance * (1 - chance) + pull**2 / 4) / (1 + pull)
    return Estimate(chance, round(centre - half, 12), round(centre + half, 12))


THRESHOLD = 0.02
"""The largest one-sided p with which a leader beats a rival.

A leader must beat every rival, so the worst case is a tie of two, either of which may lead by luck
(Hung and Fithian 2019). That allows 2.5% however many settings there are. The rest is room for
the two tests' approximations.
"""
FEWEST_SEEDS = 3
_RANK_PENALTY = 10
# Of a task's runs times those of its smaller side. The exact count takes its square in time.
_LARGEST_EXACT = 2000


def p_value(ours: Strata, theirs: Strata) -> float:
    """Games are compared by ranks alone, since one game's scores can dwarf the others'.

    On one task, Welch's test has the power for few seeds. An outlier blinds it, so strong evidence
    from the ranks counts too.
    """
    by_ranks = max(_mann_whitney(ours, theirs), _brunner_munzel(ours, theirs))
    if len(ours) > 1:
        return by_ranks
    (x,), (y,) = ours, theirs
    return min(_welch(x.mean() - y.mean(), [x, y]), _RANK_PENALTY * by_ranks)


def _welch(lead: float, samples: Sequence[Array]) -> float:
    """For a `lead` that adds or subtracts the means of `samples`."""
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    if not (variance := variances.sum()):
        return float(lead <= 0)
    each = [len(sample) - 1 for sample in samples]
    # Satterthwaite's degrees of freedom are too many for three runs with unequal spreads.
    freedom = max(min(each), 1 / ((variances / variance) ** 2 / each).sum() - 0.5)
    return float(stdtr(freedom, -lead / math.sqrt(variance)))


def _brunner_munzel(ours: Strata, theirs: Strata) -> float:
    """Unlike Mann and Whitney's test, it allows for unequal spreads. It needs more runs."""
    tables = [np.sign(x[:, None] - y) for x, y in zip(ours, theirs, strict=True)]
    placements = [table.mean(axis) for table in tables for axis in (0, 1)]
    return _welch(sum(table.mean() for table in tables), placements)


def _mann_whitney(ours: Strata, theirs: Strata) -> float:
    """The chance of such rank sums if each task's runs were dealt to the two sides at random."""
    tasks = [(_ranks(np.concatenate([x, y])), len(x)) for x, y in zip(ours, theirs, strict=True)]
    observed = sum(int(ranks[:count].sum()) for ranks, count in tasks)
    if all(len(r) * min(count, len(r) - count) <= _LARGEST_EXACT for r, count in tasks):
        chances = functools.reduce(np.convolve, itertools.starmap(_chances_of_sums, tasks))
        return min(1.0, float(chances[observed:].sum()))
    centre = sum(count * r.mean() for r, count in tasks)
    variance = sum(count * (len(r) - count) / (len(r) - 1) * r.var() for r, count in tasks)
    if not variance:
        return 1.0
    return statistics.NormalDist().cdf((centre - observed + 1) / math.sqrt(variance))


def _ranks(scores: Array) -> Array:
    """Doubled, so that the mean rank of tied scores is whole too."""
    ordered = np.sort(scores)
    return np.searchsorted(ordered, scores, "left") + np.searchsorted(ordered, scores, "right") + 1


def _chances_of_sums(ranks: Array, count: int) -> Array:
    """The chance of each sum, from 0 up, of `count` ranks taken at random."""
    if count > len(ranks) - count:
        rest = _chances_of_sums(ranks, len(ranks) - count)
        return np.pad(rest, (0, ranks.sum() + 1 - len(rest)))[::-1]
    ways = np.zeros((count + 1, np.sort(ranks)[-count:].sum() + 1))
    ways[0, 0] = 1
    for rank in ranks:
        ways[1:, rank:] += ways[:-1, :-rank]
    return np.asarray(ways[count] / ways[count].sum())
