"""A report's rankings as LaTeX tables, for the package booktabs."""

import re

from rlfw.report.comparison import Report
from rlfw.report.rankings import Ranking
from rlfw.report.text import ranking_table
from rlfw.tracking.table import one_line

_SPELLED = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    # After the end of a row, these would count as its argument.
    **{sign: "{" + sign + "}" for sign in "[]*"},
}


def latex(report: Report) -> bytes:
    return "\n".join([r"% Needs \usepackage{booktabs}.", *map(_table, report.rankings)]).encode()


def _table(ranking: Ranking) -> str:
    """Leaves out the ranks, and sets the winner in bold."""
    table, rows = ranking_table(ranking), []
    for row, cells in zip(ranking.rows, table.rows, strict=True):
        texts = [_cell(cell, numeric=n in table.numeric) for n, cell in enumerate(cells)][1:]
        if row.name == ranking.verdict.winner:
            texts[0] = rf"\textbf{{{texts[0]}}}"
        rows.append(" & ".join(texts) + r" \\")
    columns = "".join("r" if n in table.numeric else "l" for n in range(1, len(table.header)))
    caption = f"{ranking.title}: {ranking.criterion}. IQM is the interquartile mean over seeds."
    if any(row.seeds and row.estimates["iqm"].low is not None for row in ranking.rows):
        caption += " Its interval is a stratified bootstrap."
    lines = [
        r"\begin{table}",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_cell(caption)}}}",
        r"\smallskip",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        " & ".join(map(_cell, table.header[1:])) + r" \\",
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _cell(text: str, *, numeric: bool = False) -> str:
    if numeric:
        return "--" if text == "-" else re.sub(r"-(?=\d)", "$-$", text)
    return "".join(_SPELLED.get(sign, sign) for sign in one_line(text))
