"""A report as an HTML page, a PDF of its figures, a CSV or LaTeX table, or a JSON document."""

import csv
import dataclasses
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlfw.core.errors import UsageError, listed
from rlfw.core.statistics import Estimate
from rlfw.report.comparison import Report
from rlfw.report.curves import curve_points
from rlfw.report.groups import Group, differing_keys
from rlfw.report.latex import latex
from rlfw.report.rankings import ATARI_5_MEDIAN, STATISTICS, Ranking, RankingRow
from rlfw.report.rendering import Table, check_output, render_page, write_output
from rlfw.report.runs import Run
from rlfw.report.text import differences_table, ranking_table, runs_table, unfinished_table
from rlfw.tracking.table import one_line

PAGE = "report.html"
_MAX_DRAWN = 12


def check_file(file: Path) -> None:
    check_output(file, _FORMATS, ".html, .csv, .pdf or .tex.")


def save(report: Report, file: Path) -> None:
    """Writes the format that the suffix names, atomically. Only HTML and PDF import matplotlib."""
    check_file(file)
    _refuse_input_file(report, file)
    write_output(file, _FORMATS[file.suffix.lower()](report))


def save_curves(report: Report, file: Path) -> None:
    _refuse_input_file(report, file)
    if not (points := list(curve_points(report))):
        raise UsageError("There is no curve to write yet: no run has logged an episode.")
    write_output(file, as_csv(points))


def _refuse_input_file(report: Report, file: Path) -> None:
    real = Path(os.path.realpath(file))
    for _, run in report.runs:
        # By name, as a relative path was meant from a folder that the run does not record.
        files = run.config.data_files
        if key := files.get(file.name) or files.get(real.name):
            raise UsageError(f"-o {file} has the name of {run.folder}'s {key}. Choose another.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Section:
    """A ranking's part of the page."""

    ranking: Ranking
    headline: bool
    """Whether its verdict opens the page. That of a game within an aggregate does not."""
    table: Table
    differences: Table
    svgs: list[str] | None
    """The figures, or None if the ranking comes too late to be drawn."""


def _html(report: Report) -> bytes:
    from rlfw.report.figures import figures, styled, svg

    aggregated = {task for r in report.rankings if r.normalized for task in r.tasks}
    with styled():
        sections = [
            _Section(
                ranking=ranking,
                headline=ranking.normalized or ranking.tasks[0] not in aggregated,
                table=ranking_table(ranking),
                differences=differences_table(ranking),
                svgs=list(map(svg, figures(report, ranking))) if place < _MAX_DRAWN else None,
            )
            for place, ranking in enumerate(report.rankings)
        ]
    return render_page(
        "report.html.jinja",
        report=report,
        paths=listed(map(str, report.paths)),
        sections=sections,
        unfinished=unfinished_table(report),
        runs=runs_table(report),
        max_drawn=_MAX_DRAWN,
    )


def _pdf(report: Report) -> bytes:
    from rlfw.report.figures import figures, pdf, styled

    with styled():
        return pdf(figure for ranking in report.rankings for figure in figures(report, ranking))


def document(report: Report) -> dict[str, Any]:
    """The document that `rlfw report --json` prints."""
    return {
        "rankings": list(map(_ranking, report.rankings)),
        "runs": [_run(group, run) for group, run in report.runs],
        "skipped": [vars(job) | {"folder": str(job.folder)} for job in report.skipped],
        "warnings": list(report.warnings),
    }


def _csv(report: Report) -> bytes:
    """A table with a row for each setting of each ranking."""
    rows = []
    for ranking in report.rankings:
        for row in ranking.rows:
            cells = _heading(ranking) | _counts(row)
            for name, estimate in _estimates(row).items():
                columns = (name, f"{name}_low", f"{name}_high")
                cells |= zip(columns, estimate or [None] * 3, strict=True)
            won = row.name == ranking.verdict.winner
            rows.append(cells | {"verdict": ranking.verdict.code, "winner": won})
    return as_csv(rows)


def as_csv(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Takes rows that have the same keys, in the same order."""
    stream = io.StringIO()
    csv.writer(stream).writerows([list(rows[0]), *(map(_cell, row.values()) for row in rows)])
    return stream.getvalue().encode()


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


def _counts(row: RankingRow) -> dict[str, Any]:
    counts = ("seeds", "failed", "unfinished", "unscored", "provisional")
    return {
        "rank": row.rank,
        "setting": row.name,
        **{name: getattr(row, name) for name in counts},
        "steps": min(row.steps, default=None),
    }


def _estimates(row: RankingRow) -> dict[str, Estimate | None]:
    estimates = {name: row.estimates.get(name) for name in STATISTICS}
    return estimates | {
        "p_leader_better": row.improvement,
        "p_beats_baseline": row.over_baseline,
        ATARI_5_MEDIAN: row.estimates.get(ATARI_5_MEDIAN),
    }


def _ranking(ranking: Ranking) -> dict[str, Any]:
    keys = differing_keys([row.groups[0].values for row in ranking.rows])
    settings = [
        _counts(row)
        | {name: value and value._asdict() for name, value in _estimates(row).items()}
        | {"values": {key: row.groups[0].values.get(key) for key in keys}}
        for row in ranking.rows
    ]
    return _heading(ranking) | {
        "tasks": [task.title for task in ranking.tasks],
        "verdict": dataclasses.asdict(ranking.verdict),
        "baseline": ranking.baseline,
        "cautions": list(ranking.cautions),
        "settings": settings,
    }


def _run(group: Group, run: Run) -> dict[str, Any]:
    score = group.scores.get(run)
    return {
        "folder": str(run.folder),
        "task": group.task.title,
        "setting": group.name,
        "seed": run.config.seed,
        "status": run.status,
        "steps": score.step if score else run.steps,
        "score": score and score.value,
        "repeat": run in group.repeats,
        "error": run.error,
    }


_FORMATS = {".html": _html, ".csv": _csv, ".pdf": _pdf, ".tex": latex}
