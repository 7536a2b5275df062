"""A report's numbers for programs: one JSON document, or one CSV table."""

import csv
import dataclasses
import io
from typing import Any

from rlfw.core.estimate import Estimate
from rlfw.report.comparison import Report
from rlfw.report.groups import Group
from rlfw.report.naming import differing
from rlfw.report.rankings import Ranking
from rlfw.report.runs import Run
from rlfw.report.standings import STATISTICS, Standing
from rlfw.tracking.table import one_line


def document(report: Report) -> dict[str, Any]:
    return {
        "rankings": list(map(_ranking, report.rankings)),
        "runs": [_run(group, run) for group, run in report.runs],
        "skipped": [vars(job) | {"folder": str(job.folder)} for job in report.skipped],
        "warnings": list(report.warnings),
    }


def spreadsheet(report: Report) -> str:
    """A row for each setting of each ranking."""
    rows = []
    for ranking in report.rankings:
        for standing in ranking.standings:
            row = _heading(ranking) | _counts(standing)
            for name, estimate in _estimates(standing).items():
                columns = (name, f"{name}_low", f"{name}_high")
                row |= zip(columns, estimate or [None] * 3, strict=True)
            won = standing.name == ranking.verdict.winner
            rows.append(row | {"verdict": ranking.verdict.code, "winner": won})
    stream = io.StringIO()
    csv.writer(stream).writerows([list(rows[0]), *(map(_cell, row.values()) for row in rows)])
    return stream.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A spreadsheet would run it as a formula.
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _heading(ranking: Ranking) -> dict[str, Any]:
    return {
        "task": ranking.title,
        "objective": ranking.objective.key,
        "higher_is_better": ranking.objective.higher_is_better,
        "human_normalized": ranking.normalized,
    }


def _counts(standing: Standing) -> dict[str, Any]:
    counts = ("seeds", "failed", "unfinished", "unscored", "provisional")
    return {
        "rank": standing.rank,
        "setting": standing.name,
        **{name: getattr(standing, name) for name in counts},
        "steps": min(standing.steps, default=None),
    }


def _estimates(standing: Standing) -> dict[str, Estimate | None]:
    estimates = {name: standing.estimates.get(name) for name in STATISTICS}
    return estimates | {"p_leader_better": standing.improvement}


def _ranking(ranking: Ranking) -> dict[str, Any]:
    keys = differing([standing.groups[0].values for standing in ranking.standings])
    settings = [
        _counts(standing)
        | {name: value and value._asdict() for name, value in _estimates(standing).items()}
        | {"values": {key: standing.groups[0].values.get(key) for key in keys}}
        for standing in ranking.standings
    ]
    return _heading(ranking) | {
        "tasks": [task.title for task in ranking.tasks],
        "verdict": dataclasses.asdict(ranking.verdict),
        "cautions": list(ranking.cautions),
        "settings": settings,
    }


def _run(group: Group, run: Run) -> dict[str, Any]:
    score = group.scores.get(run)
    return {
        "folder": str(run.folder),
        "task": group.task.title,
        "setting": group.name,
        "seed": run.setup.seed,
        "status": run.status,
        "steps": score.step if score else run.steps,
        "score": score and score.value,
        "repeat": run in group.repeats,
        "error": run.error,
    }
