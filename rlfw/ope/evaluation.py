"""Puts a tally's estimates and warnings together, and gives the verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from rlfw.core.estimate import Estimate
from rlfw.ope import estimators
from rlfw.ope.cautions import Caution, find_cautions
from rlfw.ope.sums import EstimatorSums

__all__ = ["Caution", "Evaluation", "Verdict", "evaluate"]

Verdict = Literal["better", "worse", "inconclusive", "withheld"]
_ESTIMATORS = {
    "logged": estimators.logged,
    "ips": estimators.ips,
    "snips": estimators.snips,
    "dm": estimators.direct,
    "dr": estimators.dr,
    "lift": estimators.lift,
}


@dataclass(frozen=True)
class Evaluation:
    """Every estimate is in reward per row. What cannot be computed is None."""

    rows: int
    ess: float | None
    verdict: Verdict
    warnings: tuple[Caution, ...]
    logged: Estimate | None
    ips: Estimate | None
    snips: Estimate | None
    dm: Estimate | None
    dr: Estimate | None
    lift: Estimate | None

    def to_json(self) -> dict[str, Any]:
        warnings = [{"code": one.code, "message": one.message} for one in self.warnings]
        head = {"rows": self.rows, "ess": self.ess, "verdict": self.verdict, "warnings": warnings}
        return head | {name: _as_json(getattr(self, name)) for name in _ESTIMATORS}


def evaluate(tally: EstimatorSums, cautions: Sequence[Caution] = (), sign: int = 1) -> Evaluation:
    """`cautions` are those that the tally cannot show. They come first among the warnings.

    `sign` is -1 where the tally has costs, so that a lift below 0 is better.
    """
    estimates = {name: estimator(tally) for name, estimator in _ESTIMATORS.items()}
    for name, estimate in estimates.items():
        # Equal rewards say nothing of how large another could be, so no width would be honest.
        if estimate and not tally.moments("logged" if name == "logged" else "r").squares:
            estimates[name] = Estimate(estimate.value)
    warnings = (*cautions, *find_cautions(tally))
    verdict = _verdict(tally, estimates["lift"], warnings, sign)
    return Evaluation(tally.rows, estimators.effective_rows(tally), verdict, warnings, **estimates)


def _verdict(
    tally: EstimatorSums, lift: Estimate | None, warnings: Sequence[Caution], sign: int
) -> Verdict:
    if any(one.withholds for one in warnings) or not lift or lift.low is None or lift.high is None:
        return "withheld"
    # A policy that is the logger's has a lift of rounding errors alone, which may share a sign.
    rewards = tally.moments("r")
    rounding = 1e-6 * math.sqrt(rewards.squares / rewards.mass) + 4 * math.ulp(rewards.mean)
    low, high = sorted((sign * lift.low, sign * lift.high))
    if low > rounding:
        return "better"
    return "worse" if high < -rounding else "inconclusive"


def _as_json(estimate: Estimate | None) -> dict[str, float | None]:
    return dict.fromkeys(Estimate._fields) if estimate is None else estimate._asdict()
