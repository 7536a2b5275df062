"""The off-policy estimators, with intervals that allow for rare rewards and heavy weights."""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from rlfw.core.statistics import Estimate
from rlfw.ope.sums import EstimatorSums, Moments, PairedSums, Series

LEVEL = 0.95
# At the near end, the full shift would give false verdicts. This share is about that of Hall 1992.
_INWARD_SHARE = 0.75
PROPENSITY_ROUNDING = 1e-3
"""The relative error of a propensity that was written with a few digits."""
# From this many standard errors below 1, the mean weight shows that heavy rows are missing.
_UNSEEN_STANDARD_ERRORS = 2.0
_MIN_DEGREES_OF_FREEDOM = 5


def score_interval(
    terms: Moments, freedom: float, *, skew: float | None = None, level: float = LEVEL
) -> Estimate | None:
    """A score interval for any mean (Wilson 1927): each end uses the variance that holds there.

    The variance changes with the mean at the rate `terms.skew`. A log in which no heavy row
    happened to be rewarded shows too little of that, so `skew` gives a second opinion, and each
    end takes whichever puts it further out. `freedom` is the degrees of freedom of Student's t.
    """
    if not terms.weight or not math.isfinite(terms.mean):
        return None
    if freedom < 1e-6:
        return Estimate(terms.mean)
    quantile = float(stdtrit(max(freedom, 1), (1 + level) / 2))
    spread = quantile * math.sqrt(terms.squares) / terms.weight
    scale = float(ndtri((1 + level) / 2)) ** 2 / (2 * terms.weight)
    least, most = sorted((terms.skew, terms.skew if skew is None else skew))
    low = terms.mean - _half_width(-least * scale, spread)
    high = terms.mean + _half_width(most * scale, spread)
    return Estimate(terms.mean, low, high) if math.isfinite(high - low) else Estimate(terms.mean)


def _half_width(shift: float, spread: float) -> float:
    """The positive d for which d^2 = spread^2 + 2 shift d."""
    shift = max(shift, shift * _INWARD_SHARE)
    return shift + math.hypot(shift, spread)


def effective_sample_size(sums: EstimatorSums) -> float | None:
    """Kish's effective sample size."""
    total, squares = sums.moments("r by w").weight, sums.moments("r by w2").weight
    if not sums.moments("w").weight or not math.isfinite(squares):
        return None
    return total * (total / squares) if squares else 0.0


def logged(sums: EstimatorSums) -> Estimate | None:
    """The mean reward in the log."""
    return _widen_for_units(sums, "logged", score_interval(sums.moments("logged"), sums.rows - 1))


def direct(sums: EstimatorSums) -> Estimate | None:
    """The direct method. Its error is mostly the model's bias, so its interval covers DR's too."""
    estimate = _widen_for_units(sums, "dm", score_interval(sums.moments("dm"), sums.rows - 1))
    if estimate is None:
        return None
    robust = dr(sums) or Estimate(estimate.value)
    if estimate.low is None or estimate.high is None or robust.low is None or robust.high is None:
        return Estimate(estimate.value)
    return Estimate(estimate.value, min(estimate.low, robust.low), max(estimate.high, robust.high))


def ips(sums: EstimatorSums) -> Estimate | None:
    """Inverse propensity scoring (Horvitz and Thompson 1952)."""
    skew = _heavy_weight(sums, 0) * sums.moments("r").skew
    return _weighted_estimate(sums, "ips", sums.moments("ips"), skew, credited=0.0)


def snips(sums: EstimatorSums) -> Estimate | None:
    """Self-normalised IPS (Swaminathan and Joachims 2015)."""
    weight, value, _, _ = sums.moments("r by w")
    # By the delta method, the terms are w (r - value).
    squares = sums.moments("r by w2").about(value).squares
    terms = Moments(weight, value, squares, sums.moments("r by w3").about(value).cubes)
    skew = _heavy_weight(sums, 0) * sums.moments("r").skew
    return _weighted_estimate(sums, "r by w", terms, skew, credited=value)


def dr(sums: EstimatorSums) -> Estimate | None:
    """The doubly robust estimator (Dudík et al. 2014)."""
    terms = sums.moments("dr")
    skew = _heavy_weight(sums, 0) * sums.moments("residual").skew
    return _weighted_estimate(sums, "dr", terms, skew, credited=terms.mean)


def lift(sums: EstimatorSums, level: float = LEVEL) -> Estimate | None:
    """The doubly robust term less the reward, row by row, so that their shared noise cancels."""
    terms = sums.moments("lift")
    skew = _heavy_weight(sums, 1) * sums.moments("residual").skew
    return _weighted_estimate(
        sums, "lift", terms, skew, credited=sums.moments("dr").mean, level=level
    )


def paired_lift(sums: PairedSums, level: float = LEVEL) -> Estimate | None:
    """One policy's lift over another. Either may have the heavy weights, so it allows for both."""
    ahead, behind = lift(sums.first, level), lift(sums.second, level)
    if not ahead or not behind:
        return None
    if ahead.low is None or ahead.high is None or behind.low is None or behind.high is None:
        return Estimate(ahead.value)
    return Estimate(ahead.value, min(ahead.low, -behind.high), max(ahead.high, -behind.low))


def _weighted_estimate(
    sums: EstimatorSums,
    series: Series,
    terms: Moments,
    skew: float,
    *,
    credited: float,
    level: float = LEVEL,
) -> Estimate | None:
    """The mean of importance-weighted terms, with an interval that allows for unseen rows.

    Weights average 1. What they lack belongs to rows too rare for the log, which may have any
    reward, and which the estimator gives the reward `credited`. The idea is that of
    Karampatziakis, Langford and Mineiro 2020.
    """
    of_rows = score_interval(terms, _degrees_of_freedom(sums), skew=skew, level=level)
    seen = _widen_for_units(sums, series, of_rows, level)
    if not seen or seen.low is None or seen.high is None:
        return seen
    weights = sums.moments("w")
    gap, error = 1 - weights.mean, math.sqrt(weights.squares) / weights.weight
    if gap <= max(PROPENSITY_ROUNDING, _UNSEEN_STANDARD_ERRORS * error):
        return seen
    least, most = (gap * (reward - credited) for reward in sums.extremes("r"))
    return Estimate(seen.value, seen.low + min(0, least), seen.high + max(0, most))


def _widen_for_units(
    sums: EstimatorSums, series: Series, of_rows: Estimate | None, level: float = LEVEL
) -> Estimate | None:
    """Widens an interval to cover that of the jackknife which leaves out a unit at a time.

    A large unit that happens to be average hides how much it could have differed. So the variance
    is at least that of random effects, which all units show. The degrees of freedom are the units
    that hold it (Satterthwaite 1946).
    """
    if not sums.has_units or not of_rows or of_rows.low is None or of_rows.high is None:
        return of_rows
    weight, gaps = sums.by_unit(series)
    if len(weight) < 2:
        return Estimate(of_rows.value)
    rows = sums.moments(series)
    within = rows.squares / rows.weight
    between = max(0, np.sum(gaps**2 / weight - within) / np.sum(np.maximum(weight - 1, 1e-9)))
    gaps = gaps / np.maximum(1 - weight / weight.sum(), 1e-9)
    squares = gaps**2
    modelled = between * weight**2 + within * weight
    total = max(squares.sum(), modelled.sum())
    terms = Moments(weight.sum(), of_rows.value, total, np.sum(gaps**3))
    effective_units = total**2 / np.sum(np.maximum(squares**2 / 3, modelled**2)) if total else 1
    freedom = min(len(weight) - 1, max(_MIN_DEGREES_OF_FREEDOM, effective_units))
    of_units = score_interval(terms, freedom, level=level)
    if not of_units or of_units.low is None or of_units.high is None:
        return Estimate(of_rows.value)
    low, high = min(of_rows.low, of_units.low), max(of_rows.high, of_units.high)
    return Estimate(of_rows.value, float(low), float(high))


def _heavy_weight(sums: EstimatorSums, centre: float) -> float:
    """The typical size of w - centre in the rows that hold the variance."""
    return sums.moments("w").about(centre).skew


def _degrees_of_freedom(sums: EstimatorSums) -> float:
    """One less than the number of rows that hold the variance, after Satterthwaite 1946.

    Skewed rewards get more, since the skew already widens their intervals for the same reason.
    """
    squares, cubes = sums.moments("r by w2").weight, sums.moments("r by w3").weight
    rewards = sums.moments("r")
    if not cubes or not rewards.squares:
        return 0
    ratio = squares / cubes
    squared_skewness = rewards.skew * rewards.skew / rewards.squares * rewards.weight
    return squares * ratio * ratio * (1 + squared_skewness) - 1
