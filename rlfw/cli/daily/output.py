"""Prints the results of the daily commands."""

import json
import math
from collections.abc import Sequence
from typing import Any

from rlfw.core.errors import counted
from rlfw.core.estimate import Estimate
from rlfw.daily.training import DayReport, TrainResult
from rlfw.logs.inference import Finding
from rlfw.ope.evaluation import Evaluation
from rlfw.tracking.table import aligned, one_line

_HEADER = ("Day", "Rows", "Skipped", "Reward", "Estimate", "95% interval", "Verdict")
_VERDICTS = {
    "better": "better than the logging policy",
    "worse": "worse than the logging policy",
    "inconclusive": "inconclusive: the lift's interval holds 0",
    "withheld": "withheld: the data cannot carry one",
}


def figure(value: float | None, sign: str = "") -> str:
    """Four significant digits, or more rather than an exponent for a large value."""
    if value is None:
        return "-"
    if not value or not 1e-7 < abs(value) < 1e15:
        return f"{value:{sign}.4g}"
    return f"{value:{sign},.{max(0, 3 - math.floor(math.log10(abs(value))))}f}"


def value(estimate: Estimate | None, sign: str = "") -> str:
    return figure(estimate.value if estimate else None, sign)


def interval(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None or estimate.low is None:
        return "-"
    return f"[{figure(estimate.low, sign)}, {figure(estimate.high, sign)}]"


def print_findings(findings: Sequence[Finding]) -> None:
    if findings:
        print(aligned([("Column", "Taken for"), *findings]), end="\n\n")


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_outcome(outcome: TrainResult, model: str) -> None:
    print_findings(outcome.findings)
    if outcome.days:
        print(aligned([_HEADER, *map(_day_row, outcome.days)], right=range(1, 5)))
    if estimates := [day.estimate for day in outcome.days if day.estimate]:
        rest = "" if all(one.dr for one in estimates) else " Without propensities it is direct."
        print(f"An estimate is the doubly robust reward of the model before that day.{rest}")
        for one in estimates[-1].warnings:
            print(f"{one.code}: {one.message}")
    if outcome.unchanged_files:
        print(f"Not read again, as unchanged: {counted(outcome.unchanged_files, 'file')}.")
    if outcome.pending:
        print(f"Waiting for rewards: {counted(outcome.pending, 'row')}.")
    if outcome.changed:
        rows = counted(sum(day.rows for day in outcome.days), "row")
        arms = counted(outcome.arms, "live arm")
        print(f"Learned {rows}. {model} is now at version {outcome.version}, with {arms}.")
    else:
        print(f"Nothing is new. {model} stays at version {outcome.version}.")


def _day_row(day: DayReport) -> list[str]:
    found, verdict = day.estimate, "excluded" if day.excluded else "-"
    if found:
        causes = ", ".join(one.code for one in found.warnings if one.withholds)
        verdict = found.verdict + (f" ({causes})" if causes else "")
    estimate = found.dr or found.dm if found else None
    counts = [f"{day.rows:,}", f"{day.skipped:,}"]
    return [day.name, *counts, figure(day.reward), value(estimate), interval(estimate), verdict]


def print_evaluation(found: Evaluation) -> None:
    ess = "" if found.ess is None else f", with an effective sample size of {found.ess:,.1f}"
    print(f"{counted(found.rows, 'row')}{ess}.\n")
    estimates = {
        "Logging policy": found.logged,
        "IPS": found.ips,
        "SNIPS": found.snips,
        "Direct method": found.dm,
        "Doubly robust": found.dr,
    }
    rows = [[title, value(one), interval(one)] for title, one in estimates.items()]
    rows.append(["Lift", value(found.lift, "+"), interval(found.lift, "+")])
    print(aligned([["", "Per row", "95% interval"], *rows], right=[1]))
    print(f"\nVerdict: {_VERDICTS[found.verdict]}.")
    for one in found.warnings:
        print(f"{one.code}: {one_line(one.message)}")
