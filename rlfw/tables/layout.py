"""Finds the separator and the header of delimited text, from its first lines."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rlfw.core.errors import UsageError
from rlfw.tables.records import QUOTED, split
from rlfw.tables.settings import SEPARATORS, ReadSettings
from rlfw.tables.source import trimmed

SAMPLE_BYTES, SAMPLE_LINES = 2**20, 1000
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_MOST_TITLE_ROWS = 50
_QUOTED = re.compile(QUOTED)


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    separator: str
    header: Sequence[str]
    """A name, or an empty one, for each field of a row."""
    header_line: int
    """0 if there is none."""
    skip: int
    """The lines before the data."""
    sample: Sequence[Row]


def find_layout(
    path: Path, start: bytes, settings: ReadSettings, names: Sequence[str] = ()
) -> Layout:
    """`names` are for a file that turns out to have no header. Without them, that is refused."""
    count = (settings.header or 0) + SAMPLE_LINES
    lines = [f"{line}\n" for line in start.decode().removesuffix("\n").split("\n", count)[:count]]
    separator = _separator(path, lines, settings)
    rows = _rows(lines, separator)
    if settings.header:
        rows = [row for row in rows if row.first_line >= settings.header]
        if not rows or rows[0].first_line != settings.header:
            raise UsageError(
                f"{settings.prefix}header={settings.header}: that line of {path} has no names."
            )
    elif not rows:
        raise UsageError(f"{path} is empty.")
    else:
        rows = rows[_first_of_table(rows) :]
    first, below = rows[0], rows[1:]
    is_header = not _is_data(first, below) or _only_names_are_quoted(first, lines, separator)
    if settings.header or (settings.header is None and is_header):
        return Layout(separator, _header(first, below), first.first_line, first.last_line, below)
    if settings.header is None and not names:
        raise UsageError(
            f"{path}, line {first.first_line} looks like data, not like column names. Set "
            f"{settings.prefix}header=0 to number the columns from 1, or "
            f"{settings.prefix}header=LINE to take the names from that line."
        )
    width = max(_filled_width(row) for row in rows if len(row.cells) == len(first.cells))
    header = names if len(names) == width else [str(number + 1) for number in range(width)]
    return Layout(separator, header, 0, first.first_line - 1, rows)


def _rows(lines: Sequence[str], separator: str) -> list[Row]:
    """Without blank rows, and without Excel's line `sep=;`."""
    rows: list[Row] = []
    groups, _ = split("".join(lines).encode(), separator, lines[-1].count(separator) + 1)
    for first, last, fields in groups:
        cells = zip(*(trimmed(field).to_pylist() for field in fields), strict=True)
        rows += map(Row, (first + 1).tolist(), (last + 1).tolist(), map(list, cells))
    told = 1 if re.fullmatch("sep=.\n", lines[0]) else 0
    return sorted(row for row in rows if any(row.cells) and row.first_line > told)


def _separator(path: Path, lines: Sequence[str], settings: ReadSettings) -> str:
    """The one that cuts the most rows into the same number of fields."""
    if settings.separator:
        return SEPARATORS.get(settings.separator, settings.separator)
    if told := re.fullmatch('sep=([^"])\n', lines[0]):
        return told[1]
    support, sample = {}, lines[max(0, (settings.header or 0) - 1) :][:200] or lines
    if shown := _shown_by_quotes("".join(sample)):
        return shown
    for name, separator in SEPARATORS.items():
        rows = _rows(sample, separator)
        width, count = _usual_width(rows)
        if width > 1 and not (name == "space" and _is_prose(rows, count)):
            support[name] = count
    best = [name for name, count in support.items() if count == max(support.values())]
    if len(rivals := [name for name in best if name != "space"]) > 1 and "tab" not in best:
        raise UsageError(
            f"{path} could be separated by {' or by '.join(rivals)}. "
            f"Set {' or '.join(f'{settings.prefix}separator={name}' for name in rivals)}."
        )
    return SEPARATORS[best[0] if best else "comma"]


def _shown_by_quotes(text: str) -> str | None:
    """The only separator outside quotes, if it gives whole quoted cells and rows of one width."""
    bare = _QUOTED.sub('"', text)
    signs = [sign for sign in SEPARATORS.values() if sign != " " and sign in bare]
    if len(signs) != 1 or '"' not in bare or re.search(f'[^{signs[0]}\n]"|"[^{signs[0]}\n]', bare):
        return None
    rows = bare.removesuffix("\n").split("\n")
    whole_rows = rows[:-1] if text.count('"') % 2 else rows
    return signs[0] if len({row.count(signs[0]) for row in whole_rows}) == 1 else None


def _only_names_are_quoted(first: Row, lines: Sequence[str], separator: str) -> bool:
    """Quotes without need, in the first row alone, mark names that would pass for data."""
    head, rest = "".join(lines[: first.last_line]), "".join(lines[first.last_line :])
    if _QUOTED.sub('"', head).strip() != separator.join('"' * len(first.cells)):
        return False
    needless = re.compile(r'"[^",;|\t\n ]+"').fullmatch
    return [any(map(needless, _QUOTED.findall(text))) for text in (head, rest)] == [True, False]


def _is_prose(rows: Sequence[Row], agreeing: int) -> bool:
    """Spaces also stand between words, and after other separators."""
    after_others = any(cell.endswith((",", ";", "|")) for cell in rows[-1].cells[:-1])
    return after_others or agreeing < 0.8 * len(rows)


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of fields, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _filled_width(row: Row) -> int:
    return max(number + 1 for number, cell in enumerate(row.cells) if cell)


def _first_of_table(rows: Sequence[Row]) -> int:
    """Passes over titles: the rows that fill fewer columns than a header would."""
    width, _ = _usual_width(rows)
    columns = zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)
    used = sum(map(any, columns))
    filled = [sum(map(bool, row.cells)) for row in rows[:_MOST_TITLE_ROWS]]
    for number, count in enumerate(filled):
        row = rows[number]
        index_unnamed = not row.cells[0] or (count > 1 and _lacks_index(row, rows[number + 1 :]))
        if count + index_unnamed >= used:
            # A header may leave a column unnamed, and a first row of data may have gaps.
            if number and filled[number - 1] > used / 2 and _is_data(row, rows[number + 1 :]):
                return next(n for n in range(number) if filled[n] > used / 2)
            return number
    return filled.index(max(filled))


def _lacks_index(header: Row, below: Sequence[Row]) -> bool:
    """R's `write.table` starts each row with its name, and gives that column no field above."""
    wider = all(len(row.cells) == len(header.cells) + 1 for row in below)
    if not (below and wider and any(row.cells[-1] for row in below)):
        return False
    return len({row.cells[0] for row in below}) == len(below) and _is_data(below[0], below[1:])


def _header(row: Row, below: Sequence[Row]) -> list[str]:
    return ["", *row.cells] if _lacks_index(row, below) else row.cells


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether most of its cells are numbers, or come again further down their column."""
    numbers = [cell for cell in row.cells if _NUMBER.fullmatch(cell)]
    counting = [str(number) for number in range(len(numbers) + 1)]
    if len(numbers) > 1 and numbers in (counting[:-1], counting[1:]) and row.cells != counting[1:]:
        return False  # Numbered columns, as pandas writes them.
    if any(other.cells == row.cells for other in below) and not numbers:
        # In files that were joined end to end, the header comes again.
        below = [other for other in below if other.cells != row.cells] or below
    columns = itertools.zip_longest(row.cells, *(other.cells for other in below), fillvalue="")
    signs = [bool(_NUMBER.fullmatch(cell)) or cell in rest for cell, *rest in columns if cell]
    return sum(signs) > len(signs) / 2
