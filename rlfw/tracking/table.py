"""Lays out a table for a terminal, one row a line, so that grep and a narrow window both work."""

from collections.abc import Collection, Sequence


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
