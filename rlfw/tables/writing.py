"""Writes a table in the format that a file's name asks for, so that `Table` reads it back."""

import contextlib
import gzip
import json
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, Protocol, cast

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from rlfw.core.errors import UsageError
from rlfw.tables.columnar import block_rows
from rlfw.tables.delimited import SAMPLE_BYTES, SAMPLE_LINES, detect_layout
from rlfw.tables.settings import ReadSettings
from rlfw.tables.source import is_formula

_UNSUPPORTED = {
    **dict.fromkeys((".xlsx", ".xls", ".ods"), ".csv, which spreadsheets open"),
    **dict.fromkeys((".zip", ".bz2", ".xz", ".zst"), ".csv.gz or .parquet for a small file"),
    ".json": ".jsonl, for one JSON object on each line",
}
_LIKE_ANOTHER_FORMAT = re.compile(r"PAR1|PK\x03|sep=|\s*[\[{]")


class _Writer(Protocol):
    def write(self, table: pa.Table) -> None: ...

    def close(self) -> None: ...


@contextlib.contextmanager
def table_writer(
    stream: BinaryIO, name: str, *, escape: bool = True
) -> Iterator[Callable[[pa.Table], None]]:
    """Yields a function that writes tables of one schema to `stream`, which stays open.

    With `escape`, text in CSV or TSV that a spreadsheet would run gets an apostrophe before it.
    """
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in _UNSUPPORTED:
        advice = f"End its name in {_UNSUPPORTED[suffix]}."
        raise UsageError(f"Cannot write {name} as {suffix}. {advice}")
    with contextlib.ExitStack() as stack:
        if name.lower().endswith(".gz"):
            # Without a name and a time, equal tables give equal bytes. Level 1 is the quickest.
            packed = gzip.GzipFile("", "wb", compresslevel=1, fileobj=stream, mtime=0)
            stream = cast(BinaryIO, stack.enter_context(packed))
        writer: _Writer
        if suffix == ".parquet":
            writer = _ParquetWriter(stream)
        elif suffix in (".jsonl", ".ndjson"):
            writer = _JsonLinesWriter(stream)
        else:
            writer = _DelimitedWriter(stream, "\t" if suffix == ".tsv" else ",", escape)
        stack.callback(writer.close)
        yield writer.write


class _ParquetWriter:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._writer: pyarrow.parquet.ParquetWriter | None = None

    def write(self, table: pa.Table) -> None:
        self._writer = self._writer or pyarrow.parquet.ParquetWriter(self._stream, table.schema)
        if len(table):
            self._writer.write_table(table)

    def close(self) -> None:
        if self._writer:
            self._writer.close()


class _JsonLinesWriter:
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, table: pa.Table) -> None:
        for columns in _slices(table):
            parts: list[pa.Array | str] = []
            for name, column in zip(table.column_names, columns, strict=True):
                key = f"{',' if parts else '{'}{_json_string(name)}:"
                parts += [key, _format_column(column, _json_cells)]
            self._stream.write(_lines([*parts, "}"], ""))

    def close(self) -> None:
        pass


class _DelimitedWriter:
    """Writes CSV or TSV. The first lines wait, since they decide whether the names need quotes."""

    def __init__(self, stream: BinaryIO, separator: str, escape: bool) -> None:
        self._stream, self._separator, self._escape = stream, separator, escape
        self._names: Sequence[str] = ()
        self._held: bytes | None = b""

    def write(self, table: pa.Table) -> None:
        self._names = table.column_names
        for columns in _slices(table):
            lines = _lines([_format_column(one, self._cells) for one in columns], self._separator)
            if self._held is None:
                self._stream.write(lines)
                continue
            self._held += lines
            if self._held.count(b"\n") >= SAMPLE_LINES:
                self.close()

    def close(self) -> None:
        held, self._held = self._held, None
        if held is not None and self._names:
            self._stream.write(self._header(held).encode() + held)

    def _cells(self, values: pa.Array, *, quote_all: bool = False) -> pa.Array:
        text = values.cast(pa.string()).fill_null("")
        alone = len(self._names) == 1
        if pa.types.is_primitive(values.type) and not alone:
            return text
        if self._escape and not pa.types.is_primitive(values.type):
            text = _apply_where(text, is_formula(text), lambda cells: _concat("'", cells))
        # Unquoted, any separator could pass for the file's own. In a lone column, so could spaces.
        special = r'[",;|\t\r\n ]|^$' if alone else r'[",;|\t\r\n]'
        needs_quotes = pc.match_substring_regex(text, "^" if quote_all else special)
        return _apply_where(
            text,
            needs_quotes,
            lambda cells: _concat('"', pc.replace_substring(cells, '"', '""'), '"'),
        )

    def _header(self, body: bytes) -> str:
        """Quotes all names if the reader would not find the header otherwise."""
        names = pa.array(self._names, pa.string())
        plain = self._separator.join(self._cells(names).to_pylist()) + "\n"
        sample = re.sub(rb"\r\n?", b"\n", plain.encode() + body[: body.find(b"\n", SAMPLE_BYTES)])
        with contextlib.suppress(UsageError):
            layout = detect_layout(Path(), sample, ReadSettings())
            if layout.header_line == 1 and not _LIKE_ANOTHER_FORMAT.match(plain):
                return plain
        return self._separator.join(self._cells(names, quote_all=True).to_pylist()) + "\n"


def _slices(table: pa.Table) -> Iterator[list[pa.Array]]:
    rows = block_rows(table.schema)
    for start in range(0, len(table), rows):
        yield [column.combine_chunks() for column in table.slice(start, rows).columns]


def _format_column(values: pa.Array, to_cells: Callable[[pa.Array], pa.Array]) -> pa.Array:
    if pa.types.is_primitive(values.type):
        return to_cells(values)
    coded = values.dictionary_encode(null_encoding="encode")  # Labels come again and again.
    return to_cells(coded.dictionary).take(coded.indices)


def _concat(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _apply_where(
    cells: pa.Array, mask: pa.Array, change: Callable[[pa.Array], pa.Array]
) -> pa.Array:
    if not mask.true_count:
        return cells
    return pc.replace_with_mask(cells, mask, change(cells.filter(mask)))


def _lines(columns: Sequence[pa.Array | str], separator: str) -> bytes:
    rows = _concat(pc.binary_join_element_wise(*columns, separator), "\n")
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), "")
    return bytes(text[0].as_buffer())


def _json_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _json_cells(values: pa.Array) -> pa.Array:
    text = values.cast(pa.string())
    if pa.types.is_floating(values.type):
        # JSON has no number for these.
        text = _apply_where(text, pc.is_inf(values), lambda cells: _concat('"', cells, '"'))
        text = pc.if_else(pc.is_nan(values), None, text)
    elif not pa.types.is_primitive(values.type):
        needs_escape = pc.match_substring_regex(text, r'["\\\x00-\x1f]')
        text = _apply_where(
            text,
            needs_escape,
            lambda cells: pa.array(_json_string(c)[1:-1] for c in cells.to_pylist()),
        )
        text = _concat('"', text, '"')
    return text.fill_null("null")
