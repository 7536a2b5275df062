"""A report as one HTML page, which needs no network and no script."""

from collections.abc import Iterator

from rlfw.core.errors import listed
from rlfw.report.comparison import Report
from rlfw.report.figures import figures, svg
from rlfw.report.groups import UNSET, differing_keys
from rlfw.report.markup import Table, bullets, document, folded, table, tag
from rlfw.report.rankings import Ranking
from rlfw.report.text import ranking_table, subtitle, unfinished_table

_MAX_DRAWN = 12
_UNDRAWN = f"The page draws the first {_MAX_DRAWN} rankings. -o FILE.pdf draws all."
_METHOD = (
    "IQM is the interquartile mean: the mean of the runs without the lowest and highest quarter. "
    "Intervals and bands are 95% bootstraps that draw runs within each task (Agarwal et al. "
    "2021), widened for few runs. Too few runs give none.",
    "P(leader is better) is the probability of improvement: the chance that a run of the first "
    "setting does better than a run of this one.",
    "A winner beats every other setting in a one-sided test at 2%, which keeps false winners at "
    "or under 5%.",
    "A solid line is the IQM of a setting's scored runs; against time, each step is placed where "
    "the median run reached it. A dotted line is one run that is unfinished or failed.",
    "A human-normalised score is 0 for random play and 100 for a human. The optimality gap is the "
    "mean shortfall from 100.",
)


def page(report: Report) -> str:
    return document(f"rlfw report: {listed(map(str, report.paths))}", _body(report))


def _body(report: Report) -> Iterator[str]:
    yield tag("h1", "rlfw report")
    yield tag(
        "p", f"{listed(map(str, report.paths))} \N{MIDDLE DOT} {report.status_counts}", "soft"
    )
    summed = {task for ranking in report.rankings if ranking.normalized for task in ranking.tasks}
    leading = [r.normalized or r.tasks[0] not in summed for r in report.rankings]
    yield from (_verdict(r) for r, leads in zip(report.rankings, leading, strict=True) if leads)
    yield bullets(report.warnings)
    if (unfinished := unfinished_table(report)).rows:
        yield tag("h2", "Jobs that have not finished")
        yield table(unfinished)
    for place, (ranking, leads) in enumerate(zip(report.rankings, leading, strict=True)):
        yield tag("h2", ranking.title)
        yield tag("p", f"Ranked by {subtitle(ranking)}.", "soft")
        if ranking.normalized:
            yield tag("p", ", ".join(task.title for task in ranking.tasks), "soft")
        if not leads:
            yield _verdict(ranking)
        yield table(ranking_table(ranking))
        if place < _MAX_DRAWN:
            yield f'<div class="figures">{"".join(map(svg, figures(report, ranking)))}</div>'
        else:
            yield tag("p", _UNDRAWN, "soft")
        if len((differences := _differences(ranking)).header) > 1:
            yield folded("All that differs between these settings", differences)
    yield tag("h2", "Runs")
    yield folded("Each run, with its score", _runs(report))
    yield tag("h2", "How to read this")
    yield bullets(_METHOD)


def _verdict(ranking: Ranking) -> str:
    verdict = ranking.verdict
    return "".join(
        [
            f'<div class="verdict {verdict.code}">',
            f"<p>{tag('strong', f'{ranking.title}.')} {tag('span', verdict.message)}</p>",
            *(f"<p>To add them: {tag('code', command)}</p>" for command in verdict.commands),
            bullets(ranking.cautions),
            "</div>",
        ]
    )


def _differences(ranking: Ranking) -> Table:
    groups = [row.groups[0] for row in ranking.rows]
    keys = differing_keys([group.values for group in groups])
    rows = [[group.name, *(group.values.get(key, UNSET) for key in keys)] for group in groups]
    return Table(["Setting", *keys], rows)


def _runs(report: Report) -> Table:
    rows = []
    for group, run in report.runs:
        score = group.scores.get(run)
        status = run.status + ", a repeat" * (run in group.repeats)
        figures = [f"{score.step:,}", f"{score.value:,.6g}"] if score else [f"{run.steps:,}", "-"]
        rows.append(
            [str(run.folder), group.task.title, group.name, status, str(run.config.seed), *figures]
        )
    return Table(["Folder", "Task", "Setting", "Status", "Seed", "Steps", "Score"], rows, {4, 5, 6})
