"""Lays out a table for a terminal, one row a line, so that grep and a narrow window both work."""

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `doctor` uses this module, and must run without NumPy.
    from rlfw.core.statistics import Estimate


def one_line(text: str) -> str:
    """Replaces the line breaks and escape codes in users' text, which would act on a terminal."""
    return "".join(char if char.isprintable() else " " for char in text)


def aligned(rows: Sequence[Sequence[str]], *, right: Collection[int] = ()) -> str:
    """Formats rows as a table. The columns in `right`, counted from 0, are right-aligned."""
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if column in right else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def figure(value: float | None, sign: str = "") -> str:
    """Formats a number with four significant digits, or more to avoid an exponent."""
    if value is None:
        return "-"
    if not value or not 1e-7 < abs(value) < 1e15:
        return f"{value:{sign}.4g}"
    return f"{value:{sign},.{max(0, 3 - math.floor(math.log10(abs(value))))}f}"


def interval(estimate: "Estimate | None", sign: str = "") -> str:
    if estimate is None or estimate.low is None:
        return "-"
    return f"[{figure(estimate.low, sign)}, {figure(estimate.high, sign)}]"
