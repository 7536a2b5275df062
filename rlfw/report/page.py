"""A report as one HTML page, which needs no network and no script."""

import html
from collections.abc import Iterable, Iterator
from importlib import resources

from rlfw.report.comparison import Report
from rlfw.report.figures import figures, svg
from rlfw.report.naming import UNSET, differing
from rlfw.report.rankings import Ranking, listed
from rlfw.report.tables import Table, ranking_table, subtitle, trouble_table
from rlfw.tracking.table import one_line

_MOST_DRAWN = 12
_UNDRAWN = f"The page draws the first {_MOST_DRAWN} rankings. -o FILE.pdf draws all."
_HEAD = """\
<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
"""
_METHOD = (
    "IQM is the interquartile mean: the mean of the runs without the lowest and highest quarter. "
    "Intervals and bands are 95% percentile bootstraps that draw runs within each task "
    "(Agarwal et al. 2021).",
    "P(leader is better) is the probability of improvement: the chance that a run of the first "
    "setting does better than a run of this one.",
    "A winner beats every other setting in a one-sided rank test, at 5% divided by the number of "
    "settings.",
    "A solid line is the IQM of a setting's scored runs; against time, each step is placed where "
    "the median run reached it. A dotted line is one run that is unfinished or failed.",
    "A human-normalised score is 0 for random play and 100 for a human. The optimality gap is the "
    "mean shortfall from 100.",
)


def page(report: Report) -> str:
    style = resources.files(__package__).joinpath("page.css").read_text()
    title = _tag("title", f"rlfw report: {listed(map(str, report.paths))}")
    head = f"{_HEAD}{title}\n<style>\n{style}</style></head>"
    return "\n".join([head, "<body><main>", *_body(report), "</main></body></html>\n"])


def _tag(name: str, text: str, kind: str = "") -> str:
    """All text reaches the page through here."""
    opening = f'{name} class="{kind}"' if kind else name
    return f"<{opening}>{html.escape(one_line(text))}</{name}>"


def _body(report: Report) -> Iterator[str]:
    yield _tag("h1", "rlfw report")
    yield _tag("p", f"{listed(map(str, report.paths))} \N{MIDDLE DOT} {report.tally}", "soft")
    summed = {task for ranking in report.rankings if ranking.normalized for task in ranking.tasks}
    leading = [r.normalized or r.tasks[0] not in summed for r in report.rankings]
    yield from (_verdict(r) for r, leads in zip(report.rankings, leading, strict=True) if leads)
    yield _list(report.warnings)
    if (trouble := trouble_table(report)).rows:
        yield _tag("h2", "Jobs that have not finished")
        yield _table(trouble)
    for place, (ranking, leads) in enumerate(zip(report.rankings, leading, strict=True)):
        yield _tag("h2", ranking.title)
        yield _tag("p", f"Ranked by {subtitle(ranking)}.", "soft")
        if ranking.normalized:
            yield _tag("p", ", ".join(task.title for task in ranking.tasks), "soft")
        if not leads:
            yield _verdict(ranking)
        yield _table(ranking_table(ranking))
        if place < _MOST_DRAWN:
            yield f'<div class="figures">{"".join(map(svg, figures(report, ranking)))}</div>'
        else:
            yield _tag("p", _UNDRAWN, "soft")
        if len((differences := _differences(ranking)).header) > 1:
            yield _folded("All that differs between these settings", differences)
    yield _tag("h2", "Runs")
    yield _folded("Each run, with its score", _runs(report))
    yield _tag("h2", "How to read this")
    yield _list(_METHOD)


def _verdict(ranking: Ranking) -> str:
    verdict = ranking.verdict
    return "".join(
        [
            f'<div class="verdict {verdict.code}">',
            f"<p>{_tag('strong', f'{ranking.title}.')} {_tag('span', verdict.message)}</p>",
            *(f"<p>To add them: {_tag('code', command)}</p>" for command in verdict.commands),
            _list(ranking.cautions),
            "</div>",
        ]
    )


def _list(items: Iterable[str]) -> str:
    content = "".join(_tag("li", item) for item in items)
    return content and f'<ul class="soft">{content}</ul>'


def _table(table: Table) -> str:
    def row(name: str, cells: Iterable[str]) -> str:
        tags = (
            _tag(name, cell, "number" if column in table.numeric else "long" * (len(cell) > 32))
            for column, cell in enumerate(cells)
        )
        return f"<tr>{''.join(tags)}</tr>\n"

    head, body = row("th", table.header), "".join(row("td", cells) for cells in table.rows)
    return f'<div class="table"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _folded(title: str, table: Table) -> str:
    return f"<details>{_tag('summary', title)}{_table(table)}</details>"


def _differences(ranking: Ranking) -> Table:
    groups = [standing.groups[0] for standing in ranking.standings]
    keys = differing([group.values for group in groups])
    rows = [[group.name, *(group.values.get(key, UNSET) for key in keys)] for group in groups]
    return Table(["Setting", *keys], rows)


def _runs(report: Report) -> Table:
    rows = []
    for group, run in report.runs:
        score = group.scores.get(run)
        status = run.status + ", a repeat" * (run in group.repeats)
        figures = [f"{score.step:,}", f"{score.value:,.6g}"] if score else [f"{run.steps:,}", "-"]
        rows.append(
            [str(run.folder), group.task.title, group.name, status, str(run.setup.seed), *figures]
        )
    return Table(["Folder", "Task", "Setting", "Status", "Seed", "Steps", "Score"], rows, {4, 5, 6})
