"""A permutation test on ranks: Mann and Whitney's, with the rank sums of several tasks added."""

import functools
import itertools
import math
import statistics
from collections.abc import Iterable

import numpy as np

from rlfw.core.types import Array
from rlfw.report.bootstrap import Strata

ALPHA = 0.05
FEWEST_SEEDS = 3
# Of a task's runs times those of its smaller side. The exact count takes its square in time.
_LARGEST_EXACT = 2000


def threshold(settings: int) -> float:
    """Any of the settings might have come first by luck, so they share the risk."""
    return ALPHA / settings


def p_value(ours: Strata, theirs: Strata) -> float:
    """The chance that ours would rank this high if runs were dealt to the two sides at random."""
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


def can_decide(sizes: Iterable[tuple[int, int]], settings: int) -> bool:
    """Whether two settings with these runs per task would pass, if one won every comparison."""
    deals = 1
    for ours, theirs in sizes:
        if min(ours, theirs) < FEWEST_SEEDS:
            return False
        deals *= math.comb(ours + theirs, ours)
    return 1 / deals <= threshold(settings)


def seeds_needed(settings: int, tasks: int) -> int:
    return next(n for n in itertools.count(1) if can_decide([(n, n)] * tasks, settings))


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
