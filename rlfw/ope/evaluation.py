"""Evaluates a policy on a log: the estimates, the warnings about them, and the verdict."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rlfw.core.errors import counted
from rlfw.core.statistics import Estimate
from rlfw.ope import estimators
from rlfw.ope.sums import MIN_UNUSUAL_REWARDS, EstimatorSums, PairedSums

Verdict = Literal["better", "worse", "inconclusive", "withheld"]
_ESTIMATORS = {
    "logged": estimators.logged,
    "ips": estimators.ips,
    "snips": estimators.snips,
    "dm": estimators.direct,
    "dr": estimators.dr,
    "lift": estimators.lift,
}
_MAX_MISSING_SHARE = 0.1
_MIN_ESS, _AMPLE_ESS = 100, 1000
_MIN_WEIGHTED_REWARDS = 10
_MIN_UNITS = 10
_MAX_WEIGHT_GAP = 0.05
_MAX_ROW_VARIANCE_SHARE = 0.5
# Twice the rows at which an interval would just leave out 0 give a verdict four times in five.
_POWER = 2.0
_MOST_ROWS_NEEDED = 1e12


class Caution(NamedTuple):
    """A reason to doubt a log's estimates. Its message says what to do about it."""

    code: str
    message: str
    withholds: bool = False
    """Whether the verdict is withheld because of it."""
    growth: float | None = None
    """About how many times as many rows would settle it, if more rows can."""


@dataclass(frozen=True)
class Evaluation:
    """A policy's estimated rewards per row, and the verdict. What cannot be computed is None."""

    rows: int
    ess: float | None = None
    verdict: Verdict = "withheld"
    warnings: tuple[Caution, ...] = ()
    logged: Estimate | None = None
    ips: Estimate | None = None
    snips: Estimate | None = None
    dm: Estimate | None = None
    dr: Estimate | None = None
    lift: Estimate | None = None
    against_dr: Estimate | None = None
    """That of the policy which the lift is over, unless it is the logging policy."""

    @property
    def rows_needed(self) -> int | None:
        """About how many more such rows a verdict needs, if the lift is as it was estimated."""
        growths = [one.growth for one in self.warnings if one.withholds]
        if self.verdict in ("better", "worse") or None in growths:
            return None
        value, low, high = self.lift or Estimate(0.0)
        if low is not None and high is not None and low <= 0 <= high:
            ratio = (value - (low if value > 0 else high)) / value if value else math.inf
            growths.append(_POWER * ratio * ratio)
        more = self.rows * (max(filter(None, growths), default=math.inf) - 1)
        return math.ceil(float(f"{more:.2g}")) if 0 < more < _MOST_ROWS_NEEDED else None

    def to_json(self) -> dict[str, Any]:
        warnings = [{"code": one.code, "message": one.message} for one in self.warnings]
        head = {"rows": self.rows, "ess": self.ess, "verdict": self.verdict, "warnings": warnings}
        estimates = {name: _as_json(getattr(self, name)) for name in (*_ESTIMATORS, "against_dr")}
        return head | estimates | {"rows_needed": self.rows_needed}


def evaluate(sums: EstimatorSums, cautions: Sequence[Caution] = (), sign: int = 1) -> Evaluation:
    """Computes all estimates, warnings and the verdict from a log's sums.

    `cautions` are warnings that the sums cannot show, and come first. `sign` is -1 where the
    rewards are costs, so that a lift below 0 is better.
    """
    estimates = {name: estimator(sums) for name, estimator in _ESTIMATORS.items()}
    for name, estimate in estimates.items():
        # Equal rewards say nothing of how large another could be, so no width would be honest.
        if estimate and not sums.moments("logged" if name == "logged" else "r").squares:
            estimates[name] = Estimate(estimate.value)
    warnings = (*cautions, *_find_warnings(sums))
    verdict = _verdict(sums, estimates["lift"], warnings, sign)
    return Evaluation(
        sums.rows, estimators.effective_sample_size(sums), verdict, warnings, **estimates
    )


def evaluate_pair(
    first: Evaluation,
    sums: PairedSums,
    second: str,
    cautions: Sequence[Caution],
    sign: int,
    level: float = estimators.LEVEL,
) -> Evaluation:
    """Returns the `first` policy's evaluation with its lift over the policy named `second`."""
    own = list(_find_warnings(sums.first))
    others = (
        one._replace(message=f"For {second}: {one.message[0].lower()}{one.message[1:]}")
        for one in _find_warnings(sums.second)
        if one not in own and one.code != "dominant_rows"
    )
    warnings = (*cautions, *own, *others)
    lift, against_dr = estimators.paired_lift(sums, level), estimators.dr(sums.second)
    if not sums.first.moments("r").squares:
        lift, against_dr = (one and Estimate(one.value) for one in (lift, against_dr))
    verdict = _verdict(sums.first, lift, warnings, sign)
    return dataclasses.replace(
        first, verdict=verdict, warnings=warnings, lift=lift, against_dr=against_dr
    )


def _verdict(
    sums: EstimatorSums, lift: Estimate | None, warnings: Sequence[Caution], sign: int
) -> Verdict:
    # A policy that is the logger's has a lift of rounding errors alone, which may share a sign.
    rewards = sums.moments("r")
    rounding = 1e-6 * math.sqrt(rewards.squares / (rewards.weight or 1))
    return verdict_of(lift, warnings, sign, rounding + 4 * math.ulp(rewards.mean))


def verdict_of(
    lift: Estimate | None, warnings: Sequence[Caution], sign: int, rounding: float
) -> Verdict:
    if any(one.withholds for one in warnings) or not lift or lift.low is None or lift.high is None:
        return "withheld"
    low, high = sorted((sign * lift.low, sign * lift.high))
    if low > rounding:
        return "better"
    return "worse" if high < -rounding else "inconclusive"


def _as_json(estimate: Estimate | None) -> dict[str, float | None]:
    return dict.fromkeys(Estimate._fields) if estimate is None else estimate._asdict()


def _find_warnings(sums: EstimatorSums) -> Iterator[Caution]:
    if not sums.rows:
        yield Caution("no_rows", "There are 0 rows to evaluate. Give a log with rewards.", True)
        return
    yield from _missing_propensities(sums)
    if not sums.moments("w").weight:
        return
    ess = estimators.effective_sample_size(sums)
    if ess is None or not math.isfinite(sums.moments("lift").cubes + sums.moments("w").cubes):
        message = (
            f"Weights reach {sums.extremes('w')[1]:.3g} and rewards "
            f"{max(map(abs, sums.extremes('r'))):.3g}, which is too large to sum. Check the "
            "propensities, and rescale the rewards."
        )
        yield Caution("overflow", message, True)
        return
    if sums.has_units and (units := len(sums.by_unit("logged")[0])) < _MIN_UNITS:
        message = (
            f"The rows come from {counted(units, 'unit')}, and a verdict needs {_MIN_UNITS}. "
            "If they are independent all the same, set columns.unit=null."
        )
        yield Caution("few_units", message, True, _MIN_UNITS / units)
    yield from _low_ess(sums, ess)
    yield from _few_rewards(sums, ess)
    yield from _weights_off(sums)
    yield from _dominant_rows(sums)


def _missing_propensities(sums: EstimatorSums) -> Iterator[Caution]:
    missing = sums.rows - round(sums.moments("w").weight)
    if missing == sums.rows:
        message = (
            "No row has a propensity, which IPS, SNIPS, doubly robust, the lift and the effective "
            "sample size all need. Log the probability with which each action was chosen, and "
            "name its column with columns.propensity."
        )
        yield Caution("no_propensities", message, True)
    elif missing:
        message = (
            f"The propensity is missing in {missing:,} of {sums.rows:,} rows. IPS, SNIPS, doubly "
            "robust, the lift and the effective sample size leave those out, and a verdict allows "
            f"{_MAX_MISSING_SHARE:.0%}. Fill them in, or evaluate only the days that have them."
        )
        yield Caution("no_propensities", message, missing > _MAX_MISSING_SHARE * sums.rows)


def _low_ess(sums: EstimatorSums, ess: float) -> Iterator[Caution]:
    rows = round(sums.moments("w").weight)
    too_low = round(ess, 1) < _MIN_ESS
    if too_low or ess < min(_AMPLE_ESS, rows / 10):
        effect = f"a verdict needs {_MIN_ESS}" if too_low else "the intervals are wide"
        message = (
            f"The effective sample size is {ess:,.1f} of {counted(rows, 'row')}, and {effect}. "
            "Evaluate on more days, or log with more exploration."
        )
        yield Caution("low_ess", message, too_low, _MIN_ESS / ess if ess else None)


def _few_rewards(sums: EstimatorSums, ess: float) -> Iterator[Caution]:
    rows, unusual = round(sums.moments("w").weight), sums.unusual
    if unusual is None:
        return
    start = f"The reward differs from its usual value in {unusual:,} of {counted(rows, 'row')}"
    weighted, some = unusual * ess / rows, max(unusual, 1)
    growth = max(MIN_UNUSUAL_REWARDS, _MIN_WEIGHTED_REWARDS * rows / ess) / some if ess else None
    if unusual < MIN_UNUSUAL_REWARDS:
        message = (
            f"{start}, and ranking policies takes {MIN_UNUSUAL_REWARDS}. Evaluate on more days."
        )
        yield Caution("few_rewards", message, True, growth)
    elif weighted < _MIN_WEIGHTED_REWARDS:
        message = (
            f"{start}, but after weighting they count as {weighted:.1f}, and a verdict needs "
            f"{_MIN_WEIGHTED_REWARDS}. Evaluate on more days, or log with more exploration."
        )
        yield Caution("few_rewards", message, True, growth)


def _weights_off(sums: EstimatorSums) -> Iterator[Caution]:
    """Checks that the weights average 1, as with right propensities that leave no action out."""
    weights, rewards = sums.moments("w"), sums.moments("r")
    mean = estimators.score_interval(weights, weights.weight - 1, level=0.9999)
    if mean is None or mean.low is None or mean.high is None or mean.low <= 1 <= mean.high:
        return
    gap, lift = abs(mean.value - 1), abs(sums.moments("lift").mean)
    explains_lift = gap * math.sqrt(rewards.squares / rewards.weight) > lift
    if gap > estimators.PROPENSITY_ROUNDING:
        cause = "The propensities are wrong"
        if mean.value < 1:
            cause += ", or the policy takes actions that the log never or hardly ever tried"
        message = (
            f"The weights average {mean.value:.4g}, where 1 is expected. {cause}. Log the "
            "probability with which each action was really chosen, and give every action some. "
            "If arms come and go within a day, list each row's in columns.available."
        )
        yield Caution("weights_off", message, gap > _MAX_WEIGHT_GAP or explains_lift)


def _dominant_rows(sums: EstimatorSums) -> Iterator[Caution]:
    terms = sums.moments("lift")
    if terms.weight < _MIN_ESS or not terms.squares:
        return
    furthest = max(abs(end - terms.mean) for end in sums.extremes("lift"))
    if (share := furthest * furthest / terms.squares) > _MAX_ROW_VARIANCE_SHARE:
        message = (
            f"One row holds {share:.0%} of the lift's variance, so the intervals rest on a few "
            f"rows. Weights reach {sums.extremes('w')[1]:,.4g}. Look for a wrong propensity or "
            "an outlying reward, or evaluate on more days."
        )
        yield Caution("dominant_rows", message, True, _growth_to_dilute(share))


def _growth_to_dilute(share: float) -> float | None:
    """Returns by how much the other rows must grow, to hold as much variance as the one."""
    return share / (1 - share) if share < 1 else None
