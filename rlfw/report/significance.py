"""Tests whether one setting's scores are higher than another's."""

import functools
import itertools
import math
import statistics
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

from rlfw.core.types import Array
from rlfw.report.bootstrap import Strata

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
