"""A report's tables, and the report as text for the terminal."""

import math

from rlfw.core.statistics import Estimate
from rlfw.report.comparison import Report
from rlfw.report.groups import UNSET, Group, differing_keys
from rlfw.report.rankings import ATARI_5_MEDIAN, Ranking, RankingRow
from rlfw.report.rendering import Table
from rlfw.report.runs import Run
from rlfw.tracking.table import one_line

_NONE = "-"
_STATUSES = ("failed", "interrupted", "running")


def text(report: Report) -> str:
    """Lays out a report for the terminal. The broadest verdict is last, so it stays in view."""
    blocks = ["\n".join(map(one_line, [f"{report.status_counts}.", *report.warnings]))]
    if (unfinished := unfinished_table(report)).rows:
        blocks.append(unfinished.as_text())
    blocks += map(_ranking, sorted(report.rankings, key=lambda ranking: ranking.normalized))
    return "\n\n".join(blocks)


def _ranking(ranking: Ranking) -> str:
    verdict = ranking.verdict
    commands = (f"To add them: {command}" for command in verdict.commands)
    closing = map(one_line, [*ranking.cautions, verdict.message, *commands])
    heading = one_line(f"{ranking.title}: {ranking.criterion}")
    return "\n".join([heading, ranking_table(ranking).as_text(), *closing])


def ranking_table(ranking: Ranking) -> Table:
    digits = _digits(ranking)
    others = {"mean": "Mean"}
    if ranking.normalized:
        others |= {"median": "Median", "optimality_gap": "Optimality gap"}
    if any(ATARI_5_MEDIAN in row.estimates for row in ranking.rows):
        others[ATARI_5_MEDIAN] = "Median of 57 (Atari-5)"
    header = ["Rank", "Setting", "Seeds", "Steps", "IQM", "95% interval", *others.values()]
    header += ["P(leader is better)" if ranking.baseline is None else "P(beats baseline)", "Notes"]
    rows = []
    for row in ranking.rows:
        iqm, probability = row.estimates.get("iqm"), ranking.probability(row)
        rows.append(
            [
                str(row.rank or _NONE),
                row.name,
                str(row.seeds),
                " to ".join(f"{s:,}" for s in sorted({*row.steps[:1], *row.steps[-1:]})) or _NONE,
                _value(iqm, digits),
                _interval(iqm, digits) or _NONE,
                *(_value(row.estimates.get(name), digits) for name in others),
                "baseline"
                if row.name == ranking.baseline
                else f"{_value(probability, 2)} {_interval(probability, 2)}".strip(),
                _notes(row),
            ]
        )
    return _without_empty_last_column(Table(header, rows, {0, *range(2, len(header) - 1)}))


def unfinished_table(report: Report) -> Table:
    """The jobs that failed, were skipped, were stopped or are under way."""
    rows = [
        [status, str(run.folder), _job(group, run), run.error or ""]
        for status in _STATUSES
        for group, run in report.runs
        if run.status == status
    ]
    rows += [["skipped", str(job.folder), job.name, job.reason] for job in report.skipped]
    return _without_empty_last_column(Table(["Status", "Folder", "Job", "Reason"], rows))


def differences_table(ranking: Ranking) -> Table:
    """Each setting's values for all the keys in which a ranking's settings differ."""
    groups = [row.groups[0] for row in ranking.rows]
    keys = differing_keys([group.values for group in groups])
    rows = [[group.name, *(group.values.get(key, UNSET) for key in keys)] for group in groups]
    return Table(["Setting", *keys], rows)


def runs_table(report: Report) -> Table:
    rows = []
    for group, run in report.runs:
        score = group.scores.get(run)
        status = f"{run.status}, a repeat" if run in group.repeats else run.status
        figures = [f"{score.step:,}", f"{score.value:,.6g}"] if score else [f"{run.steps:,}", _NONE]
        rows.append(
            [str(run.folder), group.task.title, group.name, status, str(run.config.seed), *figures]
        )
    return Table(["Folder", "Task", "Setting", "Status", "Seed", "Steps", "Score"], rows, {4, 5, 6})


def _without_empty_last_column(table: Table) -> Table:
    if any(row[-1] for row in table.rows):
        return table
    return Table(table.header[:-1], [row[:-1] for row in table.rows], table.numeric)


def _job(group: Group, run: Run) -> str:
    return f"{group.name} seed={run.config.seed} on {group.task.title}"


def _digits(ranking: Ranking) -> int:
    """The decimals that give a typical score three figures, and at least one below 1,000."""
    sizes = sorted(abs(row.estimates["iqm"].value) for row in ranking.rows if row.seeds)
    size = next((size for size in sizes[(len(sizes) - 1) // 2 :] if size), 1)
    return 0 if size >= 1000 else min(max(1, 2 - math.floor(math.log10(size))), 8)


def _value(estimate: Estimate | None, digits: int) -> str:
    return f"{estimate.value:z,.{digits}f}" if estimate else _NONE


def _interval(estimate: Estimate | None, digits: int) -> str:
    if not estimate or estimate.low is None:
        return ""
    return f"[{estimate.low:z,.{digits}f}, {estimate.high:z,.{digits}f}]"


def _notes(row: RankingRow) -> str:
    counts = {"failed": row.failed, "unfinished": row.unfinished, "without a score": row.unscored}
    notes = [f"{count:,} {what}" for what, count in counts.items() if count]
    return ", ".join(["provisional", *notes] if row.provisional else notes)
