"""Reads CSV, TSV and other delimited text, and detects its separator and header."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlfw.core.errors import UsageError, counted
from rlfw.core.types import Array
from rlfw.tables.files import File
from rlfw.tables.settings import LONGEST_CELL, MOST_COLUMNS, SEPARATORS, ReadSettings
from rlfw.tables.source import Block, Notation, decimal_mark, is_formula, trimmed

QUOTED = r'"[^"]*(?:""[^"]*)*(?:"|\Z)'
_WIDEST = 2 * MOST_COLUMNS
"""A record with more fields is not split, since no table can have it."""
_STAND_IN = "\x1f"
"""For a separator that Arrow does not take."""


class Records(NamedTuple):
    """Those of a text that have the same number of fields."""

    first_lines: Array
    """`[records]`, counted from 0."""
    last_lines: Array
    fields: list[pa.Array]


def split(data: bytes, separator: str, usual_width: int) -> tuple[list[Records], bytes]:
    """Takes whole lines of UTF-8. Also returns those of a last record whose quote is still open."""
    plain, delimiter = _plain(data, separator)
    others: defaultdict[int, dict[int, str]] = defaultdict(dict)

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        others[row.actual_columns][row.number - 1] = row.text
        return "skip"

    # One more record comes last: a blank one, or the open one that swallows it.
    usual = _fields(plain + b"\n", delimiter, min(usual_width, _WIDEST), set_aside)
    aside = [number for rows in others.values() for number in rows]
    count = len(usual[0]) + len(aside)
    groups = [(np.delete(np.arange(count), aside), usual)]
    for width, rows in others.items():
        if width > _WIDEST:
            fields = [pa.array(rows.values(), pa.string()), *[pa.repeat("?", len(rows))] * _WIDEST]
        else:
            fields = _fields("\n".join([*rows.values(), ""]).encode(), delimiter, width)
        groups.append((np.array(list(rows)), fields))

    lengths, lines = np.ones(count, int), data.count(b"\n")
    for own, fields in groups if count <= lines else ():
        lengths[own] += sum(pc.count_substring(one, "\n").to_numpy() for one in fields)
    starts, records = np.cumsum(lengths) - lengths, []
    for own, fields in groups:
        if len(own := own[own < count - 1]):
            if delimiter != separator:
                fields = [pc.replace_substring(one, delimiter, separator) for one in fields]
            fields = [one[: len(own)] for one in fields]
            records.append(Records(starts[own], starts[own + 1] - 1, fields))
    return records, data.split(b"\n", starts[-1])[-1] if starts[-1] < lines else b""


def _fields(data: bytes, delimiter: str, width: int, set_aside: object = None) -> list[pa.Array]:
    names = [str(number) for number in range(width)]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False, column_types=dict.fromkeys(names, pa.string())
        ),
    )
    return [column.combine_chunks() for column in table.columns]


def _plain(data: bytes, separator: str) -> tuple[bytes, str]:
    """Arrow takes one ASCII character as the delimiter, and no spaces before a quote."""
    if separator == " ":
        cells = re.sub(rf"[ \t]*({QUOTED}|[^ \t\n]+)[ \t]*", rf"\1{_STAND_IN}", data.decode())
        return cells.replace(f"{_STAND_IN}\n", "\n").encode(), _STAND_IN
    if not "\0" < separator < "\x80":
        data, separator = data.replace(separator.encode(), _STAND_IN.encode()), _STAND_IN
    if b'"' in data and b' "' in data:
        data = re.sub(rf"(?m)(^|{re.escape(separator)}) *({QUOTED})".encode(), rb"\1\2", data)
    return data, separator


SAMPLE_BYTES, SAMPLE_LINES = 2**20, 1000
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_MOST_TITLE_ROWS = 50
_QUOTED_CELL = re.compile(QUOTED)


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
    bare = _QUOTED_CELL.sub('"', text)
    signs = [sign for sign in SEPARATORS.values() if sign != " " and sign in bare]
    if len(signs) != 1 or '"' not in bare or re.search(f'[^{signs[0]}\n]"|"[^{signs[0]}\n]', bare):
        return None
    rows = bare.removesuffix("\n").split("\n")
    whole_rows = rows[:-1] if text.count('"') % 2 else rows
    return signs[0] if len({row.count(signs[0]) for row in whole_rows}) == 1 else None


def _only_names_are_quoted(first: Row, lines: Sequence[str], separator: str) -> bool:
    """Quotes without need, in the first row alone, mark names that would pass for data."""
    head, rest = "".join(lines[: first.last_line]), "".join(lines[first.last_line :])
    if _QUOTED_CELL.sub('"', head).strip() != separator.join('"' * len(first.cells)):
        return False
    needless = re.compile(r'"[^",;|\t\n ]+"').fullmatch
    return [any(map(needless, _QUOTED_CELL.findall(text))) for text in (head, rest)] == [
        True,
        False,
    ]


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


class Delimited:
    unit = "line"

    def __init__(self, file: File, names: Sequence[str]) -> None:
        self._file, settings = file, file.settings
        _, sample = next(file.blocks(SAMPLE_BYTES), (1, b""))
        if len(re.findall(rb"[\0-\x08\x0e-\x19]", sample[:4096])) > len(sample[:4096]) / 10:
            raise file.undecoded(1)
        self._layout = layout = find_layout(file.path, sample, settings, names)
        self.header: Sequence[str] = _unescaped(pa.array(layout.header, pa.string())).to_pylist()
        self.header_line = layout.header_line
        cells = pa.array([cell for row in layout.sample for cell in row.cells], pa.string())
        mark = settings.decimal_mark or decimal_mark(cells)
        # Semicolons come from countries where 1.234 is above a thousand.
        self.notation = Notation(mark, mark == "." or (not mark and layout.separator != ";"))
        words = {sign: f"{name}s" for name, sign in SEPARATORS.items()}
        self.format = f"separated by {words.get(layout.separator, layout.separator)}"
        if mark == ",":
            self.format += ", with decimal commas"
        if layout.header_line != 1:
            line = layout.header_line
            self.format += f", with the header on line {line}" if line else ", without a header"

    def blocks(self) -> Iterator[Block]:
        unclosed, first = b"", 0
        width = len(self._layout.sample[-1].cells if self._layout.sample else self.header)
        for line, data in self._file.blocks():
            if (above := self._layout.skip + 1 - line) > 0:
                line, data = line + above, b"".join(data.split(b"\n", above)[above:])
            first, whole = first if unclosed else line, data.endswith(b"\n")
            data = unclosed + data + b"\n" * (not whole)
            groups, unclosed = split(data, self._layout.separator, width)
            if columns := [self._fitted(group, first, data) for group in groups]:
                lines = first + np.concatenate([group.first_lines for group in groups])
                yield self._cleaned(lines, columns, unterminated=not (whole or unclosed))
            first += data.count(b"\n") - unclosed.count(b"\n") if unclosed else 0
            if len(unclosed) > LONGEST_CELL:
                break
        if unclosed:
            raise self._fault(
                first,
                f"opens a quote that is not closed within {LONGEST_CELL:,} bytes. Correct it.",
            )

    def _fitted(self, group: Records, first: int, data: bytes) -> list[pa.Array]:
        """A row may be blank, or differ from the header in separators at its end."""
        width, fields = len(self.header), [*map(trimmed, group.fields)]
        self._refuse_swallowed_rows(group, first, data)
        if len(fields) != width:
            lacks_named = "".join(self.header[len(fields) :]).strip()
            if (
                wrong := _filled(fields if lacks_named else fields[width:], group.first_lines)
            ).any():
                prefix, row = self._file.settings.prefix, int(wrong.argmax())
                advice = (
                    f"Correct or delete the line. The file was read as {self.format}; if that is "
                    f"wrong, set {prefix}separator or {prefix}header."
                )
                if width > 1 and fields[-1][row].as_py() in self.header:
                    advice = "It repeats the header, as where files were joined. Give them apart."
                problem = f"has {counted(len(fields), 'field')}, and the table has {width:,}."
                raise self._fault(first + group.first_lines[row], f"{problem} {advice}")
        return (fields + [pa.repeat("", len(fields[0]))] * width)[:width]

    def _refuse_swallowed_rows(self, group: Records, first: int, data: bytes) -> None:
        """Two stray quotes make one cell of all that is between them."""
        separators, spans = len(self.header) - 1, group.last_lines - group.first_lines
        # In a narrow table, a few lines of prose can have as many commas as its rows do.
        long = np.flatnonzero((spans >= max(1, 4 - separators)) & (separators > 0))
        lines = data.split(b"\n") if len(long) else []
        for start, end in zip(group.first_lines[long], group.last_lines[long], strict=True):
            counts = [
                line.count(self._layout.separator.encode()) for line in lines[start : end + 1]
            ]
            # Other quoted cells add separators, as prose does, which is seldom so long.
            like_rows = (
                np.array(counts) >= separators
                if end - start > 5
                else np.array(counts) == separators
            )
            if like_rows.mean() > 0.9:
                raise self._fault(
                    first + start,
                    f"opens a quote that ends on line {first + end:,}, and the lines between look "
                    "like rows. Delete the stray quotes, or save the table as Parquet.",
                )

    def _cleaned(self, lines: Array, groups: list[list[pa.Array]], *, unterminated: bool) -> Block:
        """In order, without blank rows, and without the header where joined files repeat it."""
        columns = [_unescaped(pa.concat_arrays(parts)) for parts in zip(*groups, strict=True)]
        kept = _filled(columns, lines)
        names = pa.array([name for name in self.header if name], pa.string())
        like_header = np.flatnonzero(kept & (self.header_line > 0 and len(names) > 1))
        for column, name in zip(columns, self.header, strict=True):
            if name and len(like_header):
                like_header = like_header[np.array(pc.is_in(column.take(like_header), names))]
        for row in like_header:
            cells = [column[row].as_py() for column in columns]
            if cells != self.header and sorted(cells) == sorted(self.header):
                problem = "repeats the header in another order, as where files were joined."
                raise self._fault(lines[row], f"{problem} Give them apart.")
            kept[row] = cells != self.header
        if len(groups) > 1 or not kept.all():
            order = np.flatnonzero(kept)[np.argsort(lines[kept])]
            unterminated = unterminated and bool(kept[lines.argmax()])
            lines, columns = lines[order], [column.take(order) for column in columns]
        return Block(lines, columns, unterminated)

    def _fault(self, line: int, problem: str) -> UsageError:
        return UsageError(f"{self._file.path}, line {line:,} {problem}")


def _unescaped(cells: pa.Array) -> pa.Array:
    """Takes away the apostrophe that keeps a spreadsheet from running a cell."""
    marked = pc.starts_with(cells, "'")
    if not marked.true_count:
        return cells
    rest = trimmed(pc.utf8_slice_codeunits(cells, 1))
    return pc.if_else(pc.and_(marked, is_formula(cells)), rest, cells)


def _filled(columns: Sequence[pa.Array], rows: Array) -> Array:
    filled = np.zeros(len(rows), bool)
    for column in columns:
        if not filled.all():
            filled |= pc.binary_length(column).to_numpy() > 0
    return filled
