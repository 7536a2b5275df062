"""Reads CSV, TSV and their like."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError, counted
from rlfw.core.types import Array
from rlfw.tables.files import File
from rlfw.tables.layout import SAMPLE_BYTES, find_layout
from rlfw.tables.numbers import Notation, decimal_mark
from rlfw.tables.records import Records, split
from rlfw.tables.settings import LONGEST_CELL, SEPARATORS
from rlfw.tables.source import Block, is_formula, trimmed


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
