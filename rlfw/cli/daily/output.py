"""Prints the results of the daily commands."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from rlfw.core.errors import counted, listed
from rlfw.core.settings import spell
from rlfw.core.statistics import Estimate
from rlfw.daily.forgetting import Forgotten
from rlfw.daily.rollback import Rollback
from rlfw.daily.store import Version
from rlfw.daily.training import DayReport, TrainResult
from rlfw.logs.comparison import Comparison
from rlfw.logs.inference import Finding
from rlfw.ope.evaluation import Evaluation
from rlfw.report.model_summary import ModelSummary
from rlfw.storage.run_folder import to_yaml
from rlfw.tracking.table import aligned, figure, interval, one_line

_HEADER = (
    "Day",
    "Rows",
    "Skipped",
    "Reward",
    "Estimate",
    "95% interval",
    "Verdict",
    "Over uniform",
    "Over the best arm",
)
_VERDICTS = {
    "better": "better than {}",
    "worse": "worse than {}",
    "inconclusive": "inconclusive: the lift's interval holds 0",
    "withheld": "withheld: the data cannot support a verdict",
}


def _value(estimate: Estimate | None, sign: str = "") -> str:
    return figure(estimate.value if estimate else None, sign)


def print_findings(findings: Sequence[Finding]) -> None:
    if findings:
        print(aligned([("Column", "Taken for"), *findings]), end="\n\n")


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_training(result: TrainResult, model: str) -> None:
    print_findings(result.findings)
    if result.days:
        print(aligned([_HEADER, *map(_day_row, result.days)], right=range(1, 5)))
    if estimates := [day.estimate.evaluation for day in result.days if day.estimate]:
        rest = (
            ""
            if all(one.dr for one in estimates)
            else " Without propensities, it is the direct method's."
        )
        print(f"An estimate is the doubly robust reward of the model before that day.{rest}")
        is_own_log = result.summary and result.summary.live
        if (needed := _needed(estimates[-1])) and not is_own_log:
            print(f"For the last day, a verdict {needed}.")
        for one in estimates[-1].warnings:
            print(f"{one.code}: {one.message}")
    if result.summary and result.summary.totals and any(day.rows for day in result.days):
        print_totals(result.summary)
    if result.unchanged_files:
        print(f"Not read again, as unchanged: {counted(result.unchanged_files, 'file')}.")
    if result.pending:
        print(f"Waiting for rewards: {counted(result.pending, 'row')}.")
    if result.changed:
        rows = counted(sum(day.rows for day in result.days), "row")
        arms = counted(result.arms, "live arm")
        print(f"Learned {rows}. {model} is now at version {result.version}, with {arms}.")
    elif not (result.version or result.arms):
        print(
            f"No reward window has closed yet, so there is no {model}. To close them: --until TIME."
        )
    else:
        print(f"Nothing is new. {model} stays at version {result.version}.")


def print_totals(summary: ModelSummary) -> None:
    print(f"\n{one_line(summary.headline)}\n{one_line(summary.explanation)}\n")
    if summary.totals:
        print(summary.totals_table.as_text(), end="\n\n")


def print_summary(summary: ModelSummary) -> None:
    print(one_line(f"{summary.name}, version {summary.version}"))
    print_totals(summary)
    for table in (summary.segments_table, summary.features_table):
        if table.rows:
            print(table.as_text(), end="\n\n")
    for problem in summary.problems:
        print(one_line(f"Problem: {problem}"))


def _day_row(day: DayReport) -> list[str]:
    found, verdict = day.estimate and day.estimate.evaluation, "excluded" if day.excluded else "-"
    if found:
        verdict = _verdict(found)
    estimate = found.dr or found.dm if found else None
    counts = [f"{day.rows:,}", f"{day.skipped:,}"]
    figures = [figure(day.reward), _value(estimate), interval(estimate)]
    baselines = day.estimate.baselines.values() if day.estimate else ()
    lifts = [f"{_value(one.lift, '+')} {one.verdict}" if one.lift else "-" for one in baselines]
    return [day.name, *counts, *figures, verdict, *(lifts or ["-", "-"])]


def _needed(found: Evaluation) -> str:
    return f"needs about {found.rows_needed:,} more rows" if found.rows_needed else ""


def _verdict(found: Evaluation) -> str:
    causes = ", ".join(dict.fromkeys(one.code for one in found.warnings if one.withholds))
    return found.verdict + (f" ({causes})" if causes else "")


def print_evaluation(comparison: Comparison) -> None:
    found, against = comparison.evaluation, comparison.against
    ess = "" if found.ess is None else f", with an effective sample size of {found.ess:,.1f}"
    print(f"{counted(found.rows, 'row')}{ess}.\n")
    estimates = {
        "Logging policy": found.logged,
        "IPS": found.ips,
        "SNIPS": found.snips,
        "Direct method": found.dm,
        "Doubly robust": found.dr,
    }
    estimates |= {f"That of {against}": found.against_dr} if against else {}
    rows = [[title, _value(one), interval(one)] for title, one in estimates.items()]
    rows.append(["Lift", _value(found.lift, "+"), interval(found.lift, "+")])
    print(aligned([["", "Per row", "95% interval"], *rows], right=[1]))
    titles = "Lift over uniform", f"Lift over the best arm ({listed(comparison.best_arms, 3)})"
    baselines = [
        [title, _value(one.lift, "+"), interval(one.lift, "+"), _verdict(one), _needed(one)]
        for title, one in zip(titles, comparison.baselines.values(), strict=True)
    ]
    if found.lift:
        print(f"\n{aligned(baselines, right=[1])}")
    verdict = _VERDICTS[found.verdict].format(one_line(against or "the logging policy"))
    print(f"\nVerdict: {verdict}." + (f" It {_needed(found)}." if found.rows_needed else ""))
    for one in found.warnings:
        print(f"{one.code}: {one_line(one.message)}")


def print_history(
    versions: Sequence[Version],
    damaged: Sequence[int],
    chosen: Version | None,
    changes: Mapping[int, list[str]],
) -> None:
    header = ("Version", "Made (UTC)", "By", "New rows", "All rows", "Reward", "Days", "Changed")
    rows = ([*_version_row(one), "; ".join(changes[one.number])] for one in versions)
    print(aligned([header, *rows], right=(0, 3, 4, 5)))
    if damaged:
        print(f"Damaged: version {', '.join(map(str, damaged))}.")
    if chosen:
        days = [[day["day"], f"{day['rows']:,}", figure(day["reward"])] for day in chosen.days]
        print(f"\n{aligned([('Day', 'Rows', 'Reward'), *days], right=(1, 2))}\n")
        print(to_yaml(chosen.config), end="")


def _version_row(version: Version) -> list[str]:
    names = [day["day"] for day in version.days]
    rows = sum(day["rows"] for day in version.days)
    total = sum(day["rows"] * day["reward"] for day in version.days)
    return [
        str(version.number),
        version.made[:16].replace("T", " "),
        version.note,
        f"{rows:,}",
        f"{version.state['learner/rows']:,}",
        figure(total / rows if rows else None),
        f"{names[0]} to {names[-1]}" if len(names) > 2 else ", ".join(names),
    ]


def version_json(version: Version) -> dict[str, Any]:
    return {
        "version": version.number,
        "parent": version.parent,
        "made": version.made,
        "note": version.note,
        "rows": version.state["learner/rows"],
        "weights_sha256": version.state["learner/weights_sha256"],
        "days": version.days,
        "config": version.config,
    }


def print_rollback(done: Rollback, model: str) -> None:
    print(f"{model} is now at version {done.version}, a copy of version {done.copy_of}.")
    for key, value in done.settings.items():
        print(one_line(f"The model has {key}={spell(value)} again."))
    if done.excluded:
        print(one_line(f"Excluded for good: {listed(done.excluded, 12)}."))
    if done.unlearned:
        print(one_line(f"Unlearned: {listed(done.unlearned, 12)}."), end=" ")
        print("The next train learns them again, if it is given their logs.")


def print_forgotten(done: Forgotten, model: str) -> None:
    if not done.versions:
        print(f"No version of {model} holds a row or a value of that unit.")
        return
    rows = f"up to {counted(done.rows, 'row')} each, and " if done.rows else ""
    what = f"{rows}{counted(done.names, 'value')} in all"
    print(f"Removed from {counted(len(done.versions), 'version')} of {model}: {what}.")
    if done.unrecorded_rows:
        rows = counted(done.unrecorded_rows, "row")
        print(f"Also removed: up to {rows} each whose unit was not recorded.")
    print("The weights stay as they are, and so do your logs.")
