"""The 95% intervals that have a formula: of a mean, and of a probability of improvement."""

import math
import statistics
from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from rlfw.core.estimate import Estimate
from rlfw.report.bootstrap import Strata

_NORMAL = 1.96


def mean_with_interval(values: Sequence[float]) -> Estimate:
    """By Student's t."""
    count, mean = len(values), statistics.fmean(values)
    if count < 2 or not math.isfinite(mean):
        return Estimate(mean)
    half = float(stdtrit(count - 1, 0.975)) * statistics.stdev(values) / math.sqrt(count)
    return Estimate(mean, mean - half, mean + half)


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
