"""The estimates of a tally, with intervals that allow for rare rewards and heavy weights."""

import math

import numpy as np
from scipy.special import ndtri, stdtrit

from rlfw.core.estimate import Estimate
from rlfw.ope.sums import EstimatorSums, Moments, Series

# At the near end, the full push would give false verdicts. This share is about that of Hall 1992.
_INWARD = 0.75
ROUNDING = 1e-3
"""Of a propensity that was written with a few digits."""
# From this many standard errors below 1, the mean weight shows that heavy rows are missing.
_UNSEEN = 2.0
_LEAST_FREEDOM = 5


def score_interval(
    terms: Moments, freedom: float, *, lean: float | None = None, level: float = 0.95
) -> Estimate | None:
    """After Wilson 1927, for any mean: each end uses the variance that would hold there.

    The variance changes with the mean at the rate `terms.lean`. A log in which no heavy row
    happened to be rewarded shows too little of that, so `lean` gives a second opinion, and each
    end takes whichever puts it further out. `freedom` is that of Student's t.
    """
    if not terms.mass or not math.isfinite(terms.mean):
        return None
    if freedom < 1e-6:
        return Estimate(terms.mean)
    spread = (
        float(stdtrit(max(freedom, 1), (1 + level) / 2)) * math.sqrt(terms.squares) / terms.mass
    )
    scale = float(ndtri((1 + level) / 2)) ** 2 / (2 * terms.mass)
    least, most = sorted((terms.lean, terms.lean if lean is None else lean))
    low, high = (
        terms.mean - _reach(-least * scale, spread),
        terms.mean + _reach(most * scale, spread),
    )
    return Estimate(terms.mean, low, high) if math.isfinite(high - low) else Estimate(terms.mean)


def _reach(push: float, spread: float) -> float:
    """The positive d for which d^2 = spread^2 + 2 push d."""
    push = max(push, push * _INWARD)
    return push + math.hypot(push, spread)


def effective_rows(tally: EstimatorSums) -> float | None:
    """Kish's effective sample size."""
    total, squares = tally.moments("r by w").mass, tally.moments("r by w2").mass
    if not tally.moments("w").mass or not math.isfinite(squares):
        return None
    return total * (total / squares) if squares else 0.0


def logged(tally: EstimatorSums) -> Estimate | None:
    return _by_unit(tally, "logged", score_interval(tally.moments("logged"), tally.rows - 1))


def direct(tally: EstimatorSums) -> Estimate | None:
    """Its error is mostly the model's bias, so its interval stretches over doubly robust's."""
    own = _by_unit(tally, "dm", score_interval(tally.moments("dm"), tally.rows - 1))
    robust = dr(tally)
    if own is None:
        return None
    ends = [end for end in (*own[1:], *(robust or ())[1:]) if end is not None]
    return Estimate(own.value, min(ends), max(ends)) if len(ends) == 4 else Estimate(own.value)


def ips(tally: EstimatorSums) -> Estimate | None:
    """Horvitz and Thompson 1952."""
    terms = tally.moments("ips")
    own = score_interval(terms, _freedom(tally), lean=_heavy(tally, 0) * tally.moments("r").lean)
    return _with_unseen_rows(tally, _by_unit(tally, "ips", own), 0.0)


def snips(tally: EstimatorSums) -> Estimate | None:
    """Swaminathan and Joachims 2015. Its terms are w (r - value), by the delta method."""
    mass, value, _, _ = tally.moments("r by w")
    squares = tally.moments("r by w2").about(value).squares
    terms = Moments(mass, value, squares, tally.moments("r by w3").about(value).cubes)
    lean = _heavy(tally, 0) * tally.moments("r").lean
    own = _by_unit(tally, "r by w", score_interval(terms, _freedom(tally), lean=lean))
    return _with_unseen_rows(tally, own, value)


def dr(tally: EstimatorSums) -> Estimate | None:
    """Dudík et al. 2014."""
    terms = tally.moments("dr")
    lean = _heavy(tally, 0) * tally.moments("residual").lean
    own = _by_unit(tally, "dr", score_interval(terms, _freedom(tally), lean=lean))
    return _with_unseen_rows(tally, own, terms.mean)


def lift(tally: EstimatorSums) -> Estimate | None:
    """The doubly robust term less the reward, row by row, so that their shared noise cancels."""
    terms = tally.moments("lift")
    lean = _heavy(tally, 1) * tally.moments("residual").lean
    own = _by_unit(tally, "lift", score_interval(terms, _freedom(tally), lean=lean))
    return _with_unseen_rows(tally, own, tally.moments("dr").mean)


def _by_unit(tally: EstimatorSums, series: Series, of_rows: Estimate | None) -> Estimate | None:
    """Stretches an interval over that of the jackknife which leaves out a unit at a time.

    A large unit that happens to be average hides how much it could have differed. So the variance
    is at least that of random effects, which all units show. The degrees of freedom are the units
    that hold it (Satterthwaite 1946).
    """
    if not tally.has_units or not of_rows or of_rows.low is None or of_rows.high is None:
        return of_rows
    mass, gaps = tally.by_unit(series)
    if len(mass) < 2:
        return Estimate(of_rows.value)
    rows = tally.moments(series)
    within = rows.squares / rows.mass
    between = max(0, np.sum(gaps**2 / mass - within) / np.sum(np.maximum(mass - 1, 1e-9)))
    gaps = gaps / np.maximum(1 - mass / mass.sum(), 1e-9)
    squares = gaps**2
    modelled = between * mass**2 + within * mass
    total = max(squares.sum(), modelled.sum())
    terms = Moments(mass.sum(), of_rows.value, total, np.sum(gaps**3))
    holding = total**2 / np.sum(np.maximum(squares**2 / 3, modelled**2)) if total else 1
    of_units = score_interval(terms, min(len(mass) - 1, max(_LEAST_FREEDOM, holding)))
    if not of_units or of_units.low is None or of_units.high is None:
        return Estimate(of_rows.value)
    low, high = min(of_rows.low, of_units.low), max(of_rows.high, of_units.high)
    return Estimate(of_rows.value, float(low), float(high))


def _with_unseen_rows(
    tally: EstimatorSums, seen: Estimate | None, credited: float
) -> Estimate | None:
    """Weights average 1. What they lack belongs to rows too rare for the log, of any reward.

    The estimate has `credited` those with a reward. The idea is that of Karampatziakis, Langford
    and Mineiro 2020.
    """
    if not seen or seen.low is None or seen.high is None:
        return seen
    weights = tally.moments("w")
    gap, error = 1 - weights.mean, math.sqrt(weights.squares) / weights.mass
    if gap <= max(ROUNDING, _UNSEEN * error):
        return seen
    least, most = (gap * (reward - credited) for reward in tally.extremes("r"))
    return Estimate(seen.value, seen.low + min(0, least), seen.high + max(0, most))


def _heavy(tally: EstimatorSums, centre: float) -> float:
    """The size of w - centre in the rows that hold the variance."""
    return tally.moments("w").about(centre).lean


def _freedom(tally: EstimatorSums) -> float:
    """One less than the number of rows that hold the variance, after Satterthwaite 1946.

    Skewed rewards get more, since the lean already widens their intervals for the same reason.
    """
    squares, cubes = tally.moments("r by w2").mass, tally.moments("r by w3").mass
    rewards = tally.moments("r")
    if not cubes or not rewards.squares:
        return 0
    ratio, squared_skew = (
        squares / cubes,
        rewards.lean * rewards.lean / rewards.squares * rewards.mass,
    )
    return squares * ratio * ratio * (1 + squared_skew) - 1
