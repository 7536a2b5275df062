"""Writes a report to a file of the kind that its suffix names."""

import csv
import dataclasses
import io
import os
from pathlib import Path
from typing import Any

from rlfw.core.errors import UsageError
from rlfw.core.estimate import Estimate
from rlfw.report.comparison import Report
from rlfw.report.groups import Group, differing
from rlfw.report.rankings import STATISTICS, Ranking, Standing
from rlfw.report.runs import Run
from rlfw.storage.files import replacing, writing
from rlfw.tracking.table import one_line

PAGE = "report.html"


def check_file(file: Path) -> None:
    # No file of a run has one of these suffixes, so none can be overwritten.
    if file.suffix.lower() not in _KINDS:
        raise UsageError(f"-o {file} must end in .html, .csv or .pdf.")
    if os.path.isdir(file):  # noqa: PTH112 (Path.is_dir can raise)
        raise UsageError(f"-o {file} is a folder. Name a file.")


def save(report: Report, file: Path) -> None:
    """Replaces `file` in one step. Only a page or a PDF imports matplotlib."""
    check_file(file)
    _spare_inputs(report, file)
    content = _KINDS[file.suffix.lower()](report)
    with writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as stream:
            stream.write(content)


def _spare_inputs(report: Report, file: Path) -> None:
    real = Path(os.path.realpath(file))
    for _, run in report.runs:
        # By name, as a relative path was meant from a folder that the run does not record.
        if (data := run.setup.data_file) and Path(data).name in (file.name, real.name):
            raise UsageError(f"-o {file} has the name of {run.folder}'s env.path. Choose another.")


def _html(report: Report) -> bytes:
    from rlfw.report.figures import styled
    from rlfw.report.page import page

    with styled():
        return page(report).encode()


def _pdf(report: Report) -> bytes:
    from matplotlib.backends.backend_pdf import PdfPages

    from rlfw.report.figures import figures, styled

    stream = io.BytesIO()
    with styled(), PdfPages(stream, metadata={"CreationDate": None}) as pdf:
        for ranking in report.rankings:
            for figure in figures(report, ranking):
                pdf.savefig(figure)
        if not pdf.get_pagecount():
            raise UsageError("There is no figure for a PDF yet: no run has logged an episode.")
    return stream.getvalue()


_KINDS = {".html": _html, ".csv": lambda report: spreadsheet(report).encode(), ".pdf": _pdf}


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
