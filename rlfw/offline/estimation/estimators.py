"""The estimates of a tally, with intervals that allow for rare rewards and heavy weights."""

import math

from scipy.special import ndtri, stdtrit

from rlfw.core.estimate import Estimate
from rlfw.offline.estimation.moments import Moments
from rlfw.offline.estimation.tally import Tally

# At the near end, the full push would give false verdicts. This share is about that of Hall 1992.
_INWARD = 0.75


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


def effective_rows(tally: Tally) -> float | None:
    """Kish's effective sample size."""
    total, squares = tally.moments("r by w").mass, tally.moments("r by w2").mass
    if not tally.moments("w").mass or not math.isfinite(squares):
        return None
    return total * (total / squares) if squares else 0.0


def logged(tally: Tally) -> Estimate | None:
    return score_interval(tally.moments("logged"), tally.rows - 1)


def direct(tally: Tally) -> Estimate | None:
    """Its error is mostly the model's bias, so its interval stretches over doubly robust's."""
    own, robust = score_interval(tally.moments("dm"), tally.rows - 1), dr(tally)
    if own is None:
        return None
    ends = [end for end in (*own[1:], *(robust or ())[1:]) if end is not None]
    return Estimate(own.value, min(ends), max(ends)) if len(ends) == 4 else Estimate(own.value)


def ips(tally: Tally) -> Estimate | None:
    """Horvitz and Thompson 1952."""
    terms = tally.moments("ips")
    return score_interval(terms, _freedom(tally), lean=_heavy(tally, 0) * tally.moments("r").lean)


def snips(tally: Tally) -> Estimate | None:
    """Swaminathan and Joachims 2015. Its terms are w (r - value), by the delta method."""
    mass, value, _, _ = tally.moments("r by w")
    squares = tally.moments("r by w2").about(value).squares
    terms = Moments(mass, value, squares, tally.moments("r by w3").about(value).cubes)
    lean = _heavy(tally, 0) * tally.moments("r").lean
    return score_interval(terms, _freedom(tally), lean=lean)


def dr(tally: Tally) -> Estimate | None:
    """Dudík et al. 2014."""
    terms = tally.moments("dr")
    return score_interval(
        terms, _freedom(tally), lean=_heavy(tally, 0) * tally.moments("residual").lean
    )


def lift(tally: Tally) -> Estimate | None:
    """The doubly robust term less the reward, row by row, so that their shared noise cancels."""
    terms = tally.moments("lift")
    return score_interval(
        terms, _freedom(tally), lean=_heavy(tally, 1) * tally.moments("residual").lean
    )


def _heavy(tally: Tally, centre: float) -> float:
    """The size of w - centre in the rows that hold the variance."""
    return tally.moments("w").about(centre).lean


def _freedom(tally: Tally) -> float:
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
