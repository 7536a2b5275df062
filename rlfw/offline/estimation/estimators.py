"""The estimates of a tally, with intervals that allow for rare rewards and heavy weights."""

import math

from scipy.special import stdtrit

from rlfw.core.estimate import Estimate
from rlfw.offline.estimation.moments import Moments
from rlfw.offline.estimation.tally import Tally


def score_interval(
    terms: Moments, rows: float, *, lean: float | None = None, level: float = 0.95
) -> Estimate | None:
    """Wilson's 1927 interval, for any mean: each end uses the variance that would hold there.

    The variance changes with the mean at the rate `terms.lean`. A log in which no heavy row
    happened to be rewarded shows too little of that, so `lean` gives a second opinion, and each
    end takes whichever puts it further out.
    """
    if not terms.mass or not math.isfinite(terms.mean):
        return None
    if rows < 2:
        return Estimate(terms.mean)
    quantile = float(stdtrit(rows - 1, (1 + level) / 2))
    spread = quantile * math.sqrt(terms.squares * rows / (rows - 1)) / terms.mass
    leans = (terms.lean, terms.lean if lean is None else lean)
    down, up = (one * quantile**2 / (2 * terms.mass) for one in sorted(leans))
    low = terms.mean + (down - math.hypot(down, spread))
    high = terms.mean + (up + math.hypot(up, spread))
    return Estimate(terms.mean, low, high) if math.isfinite(high - low) else Estimate(terms.mean)


def effective_rows(tally: Tally) -> float | None:
    """Kish's effective sample size."""
    total, squares = tally.moments("r by w").mass, tally.moments("r by w2").mass
    if not tally.moments("w").mass or not math.isfinite(squares):
        return None
    return total * (total / squares) if squares else 0.0


def logged(tally: Tally) -> Estimate | None:
    return score_interval(tally.moments("logged"), tally.rows)


def direct(tally: Tally) -> Estimate | None:
    """It has no interval, since its error is the reward model's bias, which no sum shows."""
    return score_interval(tally.moments("dm"), rows=1)


def ips(tally: Tally) -> Estimate | None:
    """Horvitz and Thompson 1952."""
    terms = tally.moments("ips")
    return score_interval(terms, terms.mass, lean=_heavy(tally, 0) * tally.moments("r").lean)


def snips(tally: Tally) -> Estimate | None:
    """Swaminathan and Joachims 2015. Its terms are w (r - value), by the delta method."""
    mass, value, _, _ = tally.moments("r by w")
    squares = tally.moments("r by w2").about(value).squares
    terms = Moments(mass, value, squares, tally.moments("r by w3").about(value).cubes)
    lean = _heavy(tally, 0) * tally.moments("r").lean
    return score_interval(terms, effective_rows(tally) or 0, lean=lean)


def dr(tally: Tally) -> Estimate | None:
    """Dudík et al. 2014."""
    terms = tally.moments("dr")
    return score_interval(terms, terms.mass, lean=_heavy(tally, 0) * tally.moments("residual").lean)


def lift(tally: Tally) -> Estimate | None:
    """The doubly robust term less the reward, row by row, so that their shared noise cancels."""
    terms = tally.moments("lift")
    return score_interval(terms, terms.mass, lean=_heavy(tally, 1) * tally.moments("residual").lean)


def _heavy(tally: Tally, centre: float) -> float:
    """The size of w - centre in the rows that hold the variance."""
    return tally.moments("w").about(centre).lean
