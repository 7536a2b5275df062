"""A report for the terminal."""

from rlfw.report.comparison import Report
from rlfw.report.markup import Table
from rlfw.report.rankings import Ranking
from rlfw.report.tables import ranking_table, subtitle, trouble_table
from rlfw.tracking.table import aligned, one_line


def text(report: Report) -> str:
    """The broadest verdict comes last, where it stays on the screen."""
    blocks = ["\n".join(map(one_line, [f"{report.tally}.", *report.warnings]))]
    if (trouble := trouble_table(report)).rows:
        blocks.append(_table(trouble))
    blocks += map(_ranking, sorted(report.rankings, key=lambda ranking: ranking.normalized))
    return "\n\n".join(blocks)


def _ranking(ranking: Ranking) -> str:
    verdict = ranking.verdict
    commands = (f"To add them: {command}" for command in verdict.commands)
    closing = map(one_line, [*ranking.cautions, verdict.message, *commands])
    heading = one_line(f"{ranking.title}: {subtitle(ranking)}")
    return "\n".join([heading, _table(ranking_table(ranking)), *closing])


def _table(table: Table) -> str:
    return aligned([table.header, *table.rows], right=table.numeric)
