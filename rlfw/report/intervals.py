"""The 95% interval of a mean."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from rlfw.core.estimate import Estimate


def mean_with_interval(values: Sequence[float]) -> Estimate:
    """By Student's t."""
    count, mean = len(values), statistics.fmean(values)
    if count < 2 or not math.isfinite(mean):
        return Estimate(mean)
    half = float(stdtrit(count - 1, 0.975)) * statistics.stdev(values) / math.sqrt(count)
    return Estimate(mean, mean - half, mean + half)
