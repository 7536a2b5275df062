"""Reads CSV, TSV and their like."""

import contextlib
import csv
import itertools
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rlfw.core.errors import UsageError, counted
from rlfw.offline.files import File
from rlfw.offline.layout import find_layout, split
from rlfw.offline.numbers import Notation, decimal_mark
from rlfw.offline.settings import SEPARATORS, ReadSettings
from rlfw.offline.source import BLOCK_CHARACTERS, Block, given_mark, is_formula, trimmed

SAMPLE_LINES = 1000


class Delimited:
    unit = "line"

    def __init__(
        self, file: File, encoding: str, settings: ReadSettings, names: Sequence[str]
    ) -> None:
        self._file, self._encoding = file, encoding
        with file.text(encoding) as stream:
            lines = list(itertools.islice(stream, min(settings.header or 0, 10**6)))
            lines += stream.readlines(2**20)[:SAMPLE_LINES]
        self._layout = layout = find_layout(file.path, lines, settings, names)
        self.header: Sequence[str] = _unescaped(pa.array(layout.header, pa.string())).to_pylist()
        self.header_line = layout.header_line
        cells = pa.array([cell for row in layout.sample for cell in row.cells], pa.string())
        mark = given_mark(settings) or decimal_mark(cells)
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
        with self._file.text(self._encoding) as stream:
            read = sum(1 for _ in itertools.islice(stream, self._layout.skip))
            while lines := stream.readlines(BLOCK_CHARACTERS):
                if block := self._line_by_row(lines, read):
                    read += len(lines)
                else:
                    block, read = self._row_by_row(lines, stream, read)
                yield _without_blank_rows(Block(block.lines, [*map(_unescaped, block.columns)]))

    def _line_by_row(self, lines: list[str], read: int) -> Block | None:
        """Arrow's reader, which is quick but counts no lines: None unless each is one whole row."""
        text, separator = "".join(lines), self._layout.separator
        if not "\0" < separator < "\x80" or separator == " ":
            return None
        if f'{separator} "' in text or '  "' in text or lines[-1].count('"') % 2:
            return None
        data, names = text.encode(), [str(number) for number in range(len(self.header))]
        with contextlib.suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
            if len(table) == len(lines):
                columns = [trimmed(column.combine_chunks()) for column in table.columns]
                return Block(read + 1 + np.arange(len(lines)), columns)
        return None

    def _row_by_row(self, lines: list[str], stream: IO[str], read: int) -> tuple[Block, int]:
        """Also returns the lines read so far, as a quoted cell may go on beyond `lines`."""
        reader = split(itertools.chain(lines, stream, _unclosed_quote()), self._layout.separator)
        width, starts = len(self.header), []
        cells: list[str] = []
        while reader.line_num < len(lines):
            starts.append(line := read + reader.line_num + 1)
            try:
                row = next(reader)
            except csv.Error:
                raise UsageError(
                    f"{self._file.path}, line {line:,} opens a quote that is not closed within "
                    f"{csv.field_size_limit():,} characters, or has a cell longer than that."
                ) from None
            cells += row if len(row) == width else self._fitted(row, line)
        flat, rows = trimmed(pa.array(cells, pa.string())), np.arange(len(starts)) * width
        columns = [flat.take(rows + column) for column in range(width)]
        return Block(np.array(starts), columns), read + reader.line_num

    def _fitted(self, row: list[str], line: int) -> list[str]:
        """A row may be blank, or differ from the header in separators at its end."""
        width = len(self.header)
        spare = [*row[width:], *self.header[len(row) :]]
        if "".join(spare).strip() and "".join(row).strip(" \t\x1a"):
            raise UsageError(
                f"{self._file.path}, line {line:,} has {counted(len(row), 'field')}, and the table "
                f"has {width:,}. Correct or delete the line. The file was read as {self.format}; "
                f"if that is wrong, set {self._file.prefix}separator or {self._file.prefix}header."
            )
        return (row + [""] * width)[:width]


def _unclosed_quote() -> Iterator[str]:
    """The csv module asks for a line beyond the last only from within a quote."""
    yield from ()
    raise csv.Error


def _unescaped(cells: pa.Array) -> pa.Array:
    """Takes away the apostrophe that keeps a spreadsheet from running a cell."""
    marked = pc.starts_with(cells, "'")
    if not marked.true_count:
        return cells
    rest = trimmed(pc.utf8_slice_codeunits(cells, 1))
    return pc.if_else(pc.and_(marked, is_formula(cells)), rest, cells)


def _without_blank_rows(block: Block) -> Block:
    filled = np.zeros(len(block.lines), bool)
    for column in block.columns:
        filled |= pc.binary_length(column).to_numpy() > 0
        if filled.all():
            return block
    return Block(block.lines[filled], [column.filter(filled) for column in block.columns])
