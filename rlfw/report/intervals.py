"""The probability of improvement, with its 95% interval."""

import math
import statistics

import numpy as np

from rlfw.core.estimate import Estimate
from rlfw.report.bootstrap import Strata

_NORMAL = 1.96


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
