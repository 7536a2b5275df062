"""Reads CSV, TSV and other delimited text, and detects its separator and header."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlfw.core.errors import UsageError, counted
from rlfw.core.types import Array
from rlfw.tables.files import File
from rlfw.tables.settings import MAX_CELL_BYTES, MAX_COLUMNS, SEPARATORS, ReadSettings
from rlfw.tables.source import (
    Block,
    NumberNotation,
    infer_decimal_mark,
    is_formula,
    match_numbers,
    trimmed,
)

SAMPLE_BYTES, SAMPLE_LINES = 2**20, 1000
_MAX_TITLE_ROWS = 50
_MAX_FIELDS = 2 * MAX_COLUMNS
"""A record with more fields is not split, since no table can have it."""
_SUBSTITUTE = "\x1f"
"""Stands in for a separator that Arrow does not take."""
_QUOTED = r'"[^"]*(?:""[^"]*)*(?:"|\Z)'
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


class Records(NamedTuple):
    """The records of a text that have the same number of fields."""

    first_lines: Array
    """`[records]`, counted from 0. A quoted cell can span lines."""
    last_lines: Array
    fields: list[pa.Array]


class Row(NamedTuple):
    """A record among the first lines of a file. Lines count from 1."""

    first_line: int
    last_line: int
    cells: list[str]


class Layout(NamedTuple):
    separator: str
    header: Sequence[str]
    """A name, or an empty one, for each field of a row."""
    header_line: int
    """The header's line, or 0 if there is none."""
    data_line: int
    """The first line after the titles and the header."""
    sample: Sequence[Row]


class DelimitedSource:
    unit = "line"

    def __init__(self, file: File, names: Sequence[str]) -> None:
        self._file, settings = file, file.settings
        _, sample = next(file.blocks(SAMPLE_BYTES), (1, b""))
        control_characters = re.findall(rb"[\0-\x08\x0e-\x19]", sample[:4096])
        if len(control_characters) > len(sample[:4096]) / 10:
            raise file.encoding_error(1)
        self._layout = layout = detect_layout(file.path, sample, settings, names)
        self.header: Sequence[str] = _unescaped(pa.array(layout.header, pa.string())).to_pylist()
        self.header_line = layout.header_line
        cells = pa.array([cell for row in layout.sample for cell in row.cells], pa.string())
        mark = settings.decimal_mark or infer_decimal_mark(match_numbers(cells))
        # Semicolons come from countries where 1.234 is above a thousand.
        self.notation = NumberNotation(mark, mark == "." if mark else layout.separator != ";")
        words = {sign: f"{name}s" for name, sign in SEPARATORS.items()}
        self.format = f"separated by {words.get(layout.separator, layout.separator)}"
        if mark == ",":
            self.format += ", with decimal commas"
        if (line := layout.header_line) != 1:
            self.format += f", with the header on line {line}" if line else ", without a header"

    def blocks(self) -> Iterator[Block]:
        layout = self._layout
        usual_width = len(layout.sample[-1].cells if layout.sample else self.header)
        # A record whose quote is open at the end of a block is carried over to the next.
        unclosed, unclosed_line = b"", 0
        for line, data in self._file.blocks():
            if (above := layout.data_line - line) > 0:
                line, data = layout.data_line, b"".join(data.split(b"\n", above)[above:])
            if unclosed:
                line = unclosed_line
            terminated = data.endswith(b"\n")
            data = unclosed + (data if terminated else data + b"\n")
            groups, unclosed = _split(data, layout.separator, usual_width)
            if groups:
                columns = [self._fit_to_header(group, line, data) for group in groups]
                lines = line + np.concatenate([group.first_lines for group in groups])
                yield self._merge(lines, columns, unterminated=not (terminated or unclosed))
            if unclosed:
                unclosed_line = line + data.count(b"\n") - unclosed.count(b"\n")
            if len(unclosed) > MAX_CELL_BYTES:
                break
        if unclosed:
            problem = f"opens a quote that is not closed within {MAX_CELL_BYTES:,} bytes."
            raise self._file.line_error(unclosed_line, f"{problem} Correct it.")

    def _fit_to_header(self, group: Records, line: int, data: bytes) -> list[pa.Array]:
        """Pads or cuts records to the header's width. Only empty fields may be cut."""
        self._check_stray_quotes(group, line, data)
        width, fields = len(self.header), [trimmed(field) for field in group.fields]
        # A record that lacks a named column must be blank.
        lacks_named = "".join(self.header[len(fields) :]).strip()
        wrong = _any_filled(fields if lacks_named else fields[width:], len(group.first_lines))
        if wrong.any():
            prefix, row = self._file.settings.prefix, int(wrong.argmax())
            problem = f"has {counted(len(fields), 'field')}, and the table has {width:,}."
            advice = (
                f"Correct or delete the line. The file was read as {self.format}; if that is "
                f"wrong, set {prefix}separator or {prefix}header."
            )
            if width > 1 and fields[-1][row].as_py() in self.header:
                advice = "It repeats the header, as where files were joined. Give them separately."
            raise self._file.line_error(line + group.first_lines[row], f"{problem} {advice}")
        return (fields + [pa.repeat("", len(fields[0]))] * width)[:width]

    def _check_stray_quotes(self, group: Records, line: int, data: bytes) -> None:
        """Refuses a quoted cell whose lines look like rows, as two stray quotes would make."""
        separator, separators = self._layout.separator.encode(), len(self.header) - 1
        # In a narrow table, a few lines of prose can have as many commas as its rows do.
        long = group.last_lines - group.first_lines >= max(1, 4 - separators)
        if not (separators and long.any()):
            return
        lines = data.split(b"\n")
        for start, end in zip(group.first_lines[long], group.last_lines[long], strict=True):
            counts = np.array([text.count(separator) for text in lines[start : end + 1]])
            # Other quoted cells add separators, as prose does, which is seldom so long.
            like_rows = counts >= separators if end - start > 5 else counts == separators
            if like_rows.mean() > 0.9:
                raise self._file.line_error(
                    line + start,
                    f"opens a quote that ends on line {line + end:,}, and the lines between look "
                    "like rows. Delete the stray quotes, or save the table as Parquet.",
                )

    def _merge(self, lines: Array, groups: list[list[pa.Array]], *, unterminated: bool) -> Block:
        """Puts the groups' rows in order, without blank rows and repeats of the header."""
        columns = [_unescaped(pa.concat_arrays(parts)) for parts in zip(*groups, strict=True)]
        kept = _any_filled(columns, len(lines))
        names = pa.array([name for name in self.header if name], pa.string())
        like_header = np.flatnonzero(kept & (self.header_line > 0 and len(names) > 1))
        for column, name in zip(columns, self.header, strict=True):
            if name and len(like_header):
                like_header = like_header[np.array(pc.is_in(column.take(like_header), names))]
        for row in like_header:
            cells = [column[row].as_py() for column in columns]
            if cells == self.header:
                kept[row] = False
            elif sorted(cells) == sorted(self.header):
                problem = "repeats the header in another order, as where files were joined."
                raise self._file.line_error(lines[row], f"{problem} Give them separately.")
        if len(groups) > 1 or not kept.all():
            order = np.flatnonzero(kept)[np.argsort(lines[kept])]
            unterminated = unterminated and bool(kept[lines.argmax()])
            lines, columns = lines[order], [column.take(order) for column in columns]
        return Block(lines, columns, unterminated)


def _unescaped(cells: pa.Array) -> pa.Array:
    """Removes the apostrophe that keeps a spreadsheet from running a cell."""
    marked = pc.starts_with(cells, "'")
    if not marked.true_count:
        return cells
    rest = trimmed(pc.utf8_slice_codeunits(cells, 1))
    return pc.if_else(pc.and_(marked, is_formula(cells)), rest, cells)


def _any_filled(columns: Sequence[pa.Array], rows: int) -> Array:
    filled = np.zeros(rows, bool)
    for column in columns:
        if not filled.all():
            filled |= pc.binary_length(column).to_numpy() > 0
    return filled


def _split(data: bytes, separator: str, usual_width: int) -> tuple[list[Records], bytes]:
    """Splits whole lines of UTF-8 into records, grouped by width, as Arrow parses one at a time.

    Also returns the lines of a last record whose quote is still open.
    """
    text, delimiter = _for_arrow(data, separator)
    others: defaultdict[int, dict[int, str]] = defaultdict(dict)  # By width and record number.

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        others[row.actual_columns][row.number - 1] = row.text
        return "skip"

    # One more record comes last: a blank one, or the open one that swallows it.
    usual = _read_csv(text + b"\n", delimiter, min(usual_width, _MAX_FIELDS), set_aside)
    aside = [number for rows in others.values() for number in rows]
    count = len(usual[0]) + len(aside)
    groups = [(np.delete(np.arange(count), aside), usual)]
    for width, rows in others.items():
        if width > _MAX_FIELDS:
            fields = [pa.array(rows.values(), pa.string())]
            fields += [pa.repeat("?", len(rows))] * _MAX_FIELDS
        else:
            fields = _read_csv("\n".join([*rows.values(), ""]).encode(), delimiter, width)
        groups.append((np.array(list(rows)), fields))

    spans, lines = np.ones(count, int), data.count(b"\n")
    if count <= lines:  # Some records span several lines.
        for numbers, fields in groups:
            spans[numbers] += sum(pc.count_substring(field, "\n").to_numpy() for field in fields)
    starts, records = np.cumsum(spans) - spans, []
    for numbers, fields in groups:
        if len(numbers := numbers[numbers < count - 1]):
            if delimiter != separator:
                fields = [pc.replace_substring(field, delimiter, separator) for field in fields]
            fields = [field[: len(numbers)] for field in fields]
            records.append(Records(starts[numbers], starts[numbers + 1] - 1, fields))
    unclosed = data.split(b"\n", starts[-1])[-1] if starts[-1] < lines else b""
    return records, unclosed


def _read_csv(data: bytes, delimiter: str, width: int, set_aside: object = None) -> list[pa.Array]:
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


def _for_arrow(data: bytes, separator: str) -> tuple[bytes, str]:
    """Rewrites text to have one ASCII character as its delimiter, and no spaces before a quote."""
    if separator == " ":
        cells = re.sub(rf"[ \t]*({_QUOTED}|[^ \t\n]+)[ \t]*", rf"\1{_SUBSTITUTE}", data.decode())
        return cells.replace(f"{_SUBSTITUTE}\n", "\n").encode(), _SUBSTITUTE
    if not "\0" < separator < "\x80":
        data, separator = data.replace(separator.encode(), _SUBSTITUTE.encode()), _SUBSTITUTE
    if b'"' in data and b' "' in data:  # The search for one byte is much quicker.
        data = re.sub(rf"(?m)(^|{re.escape(separator)}) *({_QUOTED})".encode(), rb"\1\2", data)
    return data, separator


def detect_layout(
    path: Path, start: bytes, settings: ReadSettings, names: Sequence[str] = ()
) -> Layout:
    """Finds the separator and the header in the first lines of a file.

    A file that turns out to have no header takes `names`, and is refused if there are none.
    """
    count = (settings.header or 0) + SAMPLE_LINES
    lines = [f"{line}\n" for line in start.decode().removesuffix("\n").split("\n", count)[:count]]
    separator = _detect_separator(path, lines, settings)
    rows, key = _sample_rows(lines, separator), f"{settings.prefix}header"
    if settings.header:
        rows = [row for row in rows if row.first_line >= settings.header]
        if not rows or rows[0].first_line != settings.header:
            raise UsageError(f"{key}={settings.header}: that line of {path} has no names.")
    elif not rows:
        raise UsageError(f"{path} is empty.")
    else:
        rows = rows[_count_title_rows(rows) :]
    first, below = rows[0], rows[1:]
    is_header = not _is_data(first, below) or _only_names_are_quoted(first, lines, separator)
    if settings.header or (settings.header is None and is_header):
        header = ["", *first.cells] if _lacks_index(first, below) else first.cells
        return Layout(separator, header, first.first_line, first.last_line + 1, below)
    if settings.header is None and not names:
        raise UsageError(
            f"{path}, line {first.first_line} looks like data, not like column names. Set {key}=0 "
            f"to number the columns from 1, or {key}=LINE to take the names from that line."
        )
    alike = [row.cells for row in rows if len(row.cells) == len(first.cells)]
    width = max(number for cells in alike for number, cell in enumerate(cells, 1) if cell)
    if len(names) != width:
        names = [str(number + 1) for number in range(width)]
    return Layout(separator, names, 0, first.first_line, rows)


def _sample_rows(lines: Sequence[str], separator: str) -> list[Row]:
    """Parses lines into rows, without blank ones and without Excel's line `sep=;`."""
    rows: list[Row] = []
    groups, _ = _split("".join(lines).encode(), separator, lines[-1].count(separator) + 1)
    for first, last, fields in groups:
        cells = zip(*(trimmed(field).to_pylist() for field in fields), strict=True)
        rows += map(Row, (first + 1).tolist(), (last + 1).tolist(), map(list, cells))
    skipped = 1 if re.fullmatch("sep=.\n", lines[0]) else 0
    return sorted(row for row in rows if any(row.cells) and row.first_line > skipped)


def _detect_separator(path: Path, lines: Sequence[str], settings: ReadSettings) -> str:
    """Picks the separator that cuts the most rows into the same number of fields."""
    if settings.separator:
        return SEPARATORS.get(settings.separator, settings.separator)
    if declared := re.fullmatch('sep=([^"])\n', lines[0]):
        return declared[1]
    sample = lines[max(0, (settings.header or 0) - 1) :][:200] or lines
    if separator := _separator_between_quotes("".join(sample)):
        return separator
    votes = {}
    for name, separator in SEPARATORS.items():
        rows = _sample_rows(sample, separator)
        width, count = _usual_width(rows)
        if width > 1 and not (name == "space" and _is_prose(rows, count)):
            votes[name] = count
    best = [name for name, count in votes.items() if count == max(votes.values())]
    if len(rivals := [name for name in best if name != "space"]) > 1 and "tab" not in best:
        raise UsageError(
            f"{path} could be separated by {' or by '.join(rivals)}. "
            f"Set {' or '.join(f'{settings.prefix}separator={name}' for name in rivals)}."
        )
    return SEPARATORS[best[0] if best else "comma"]


def _separator_between_quotes(text: str) -> str | None:
    """The only separator outside quotes, if it gives whole quoted cells and rows of one width."""
    bare = re.sub(_QUOTED, '"', text)
    signs = [sign for sign in SEPARATORS.values() if sign != " " and sign in bare]
    if len(signs) != 1 or '"' not in bare or re.search(f'[^{signs[0]}\n]"|"[^{signs[0]}\n]', bare):
        return None
    rows = bare.removesuffix("\n").split("\n")
    whole_rows = rows[:-1] if text.count('"') % 2 else rows
    return signs[0] if len({row.count(signs[0]) for row in whole_rows}) == 1 else None


def _only_names_are_quoted(first: Row, lines: Sequence[str], separator: str) -> bool:
    """Whether the first row alone has needless quotes, which mark names that look like data."""

    def has_needless_quotes(text: str) -> bool:
        return any(re.fullmatch(r'"[^",;|\t\n ]+"', cell) for cell in re.findall(_QUOTED, text))

    head, rest = "".join(lines[: first.last_line]), "".join(lines[first.last_line :])
    all_quoted = re.sub(_QUOTED, '"', head).strip() == separator.join('"' * len(first.cells))
    return all_quoted and has_needless_quotes(head) and not has_needless_quotes(rest)


def _is_prose(rows: Sequence[Row], agreeing: int) -> bool:
    """Whether the spaces that split these rows stand between words, or after other separators."""
    after_others = any(cell.endswith((",", ";", "|")) for cell in rows[-1].cells[:-1])
    return after_others or agreeing < 0.8 * len(rows)


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of fields, and how many rows have it. A tie goes to the wider."""
    counts = Counter(len(row.cells) for row in rows)
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    return width, counts[width]


def _count_title_rows(rows: Sequence[Row]) -> int:
    """Counts the rows above the table, which fill fewer columns than a header would."""
    width, _ = _usual_width(rows)
    columns = zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)
    used = sum(map(any, columns))
    filled = [sum(map(bool, row.cells)) for row in rows[:_MAX_TITLE_ROWS]]
    for number, count in enumerate(filled):
        row, below = rows[number], rows[number + 1 :]
        index_unnamed = not row.cells[0] or (count > 1 and _lacks_index(row, below))
        if count >= (used - 1 if index_unnamed else used):
            # A header may leave a column unnamed, and a first row of data may have gaps.
            if number and filled[number - 1] > used / 2 and _is_data(row, below):
                return next(n for n in range(number) if filled[n] > used / 2)
            return number
    return filled.index(max(filled))


def _lacks_index(header: Row, below: Sequence[Row]) -> bool:
    """Whether each row starts with a name that has no field above it, as in R's `write.table`."""
    wider = all(len(row.cells) == len(header.cells) + 1 for row in below)
    if not (below and wider and any(row.cells[-1] for row in below)):
        return False
    return len({row.cells[0] for row in below}) == len(below) and _is_data(below[0], below[1:])


def _is_data(row: Row, below: Sequence[Row]) -> bool:
    """Whether most of the row's cells are numbers, or come again further down their column."""
    numbers = [cell for cell in row.cells if _NUMBER.fullmatch(cell)]
    counting = [str(number) for number in range(len(numbers) + 1)]
    if len(numbers) > 1 and numbers in (counting[:-1], counting[1:]) and row.cells != counting[1:]:
        return False  # Numbered columns, as pandas writes them.
    if not numbers:  # In files that were concatenated, the header comes again.
        below = [other for other in below if other.cells != row.cells] or below
    columns = itertools.zip_longest(row.cells, *(other.cells for other in below), fillvalue="")
    like_data = [bool(_NUMBER.fullmatch(cell)) or cell in rest for cell, *rest in columns if cell]
    return sum(like_data) > len(like_data) / 2
