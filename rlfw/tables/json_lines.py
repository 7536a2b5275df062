"""Reads JSON Lines."""

import bisect
import contextlib
import json
import logging
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from rlfw.core.errors import UsageError
from rlfw.core.types import Array
from rlfw.tables.files import File
from rlfw.tables.settings import MAX_COLUMNS
from rlfw.tables.source import Block, NumberNotation, flattened

_SAMPLE_LINES = 10_000
# Types are inferred from few lines at once, since each may bring keys of its own.
_INFERRED_LINES = 500
_MAX_DEPTH = 100
_UNQUOTED_VALUE = rb"""(\s*:\s*)([-\w.+]+|\[(?:"(?:[^"\\]|\\.)*"|[^\[\]"])*\])"""

_log = logging.getLogger(__name__)


class JsonLinesSource:
    """Takes the keys of the first lines as the columns."""

    unit, format, header_line = "line", "JSON Lines", 0

    def __init__(self, file: File) -> None:
        self._file, self.notation = file, NumberNotation(file.settings.decimal_mark)
        self._schema = pa.schema([])
        self._text_keys: set[str] = set()
        """Keys whose values no one Arrow type holds. Those are quoted before Arrow reads them."""
        self._seen_keys: dict[str, None] = {}
        for lines, table in self._tables(2**20):
            self._seen_keys |= dict.fromkeys(table.column_names)
            if lines[-1] >= _SAMPLE_LINES or len(self._seen_keys) > MAX_COLUMNS:
                break
        self.header: Sequence[str] = list(self._seen_keys)

    def blocks(self) -> Iterator[Block]:
        for lines, table in self._tables():
            columns = dict(zip(table.column_names, table.columns, strict=True))
            for key in sorted(columns.keys() - self._seen_keys):
                self._seen_keys[key] = None
                _log.warning(
                    f"{self._file.path}, line {lines[np.argmax(columns[key].is_valid())]:,}: the "
                    f"key {key} is left out, since the first {_SAMPLE_LINES:,} lines lack it. To "
                    "keep it, give it as null on the first line."
                )
            absent = pa.chunked_array([pa.nulls(len(lines))])
            yield Block.of(lines, [columns.get(key, absent) for key in self.header])

    def _tables(self, characters: int | None = None) -> Iterator[tuple[Array, pa.Table]]:
        """Yields line numbers and their rows. A block that fits the schema so far is read whole."""
        for first, data in self._file.blocks(characters):
            count = data.count(b"\n") + (0 if data.endswith(b"\n") else 1)
            with contextlib.suppress(pa.ArrowInvalid):
                table = flattened(self._read(data, self._schema, "error"))
                if len(table) == count and not _rounded_keys(table):
                    yield first + np.arange(count), table
                    continue
            filled = [(n, line) for n, line in enumerate(data.split(b"\n"), first) if line.strip()]
            for start in range(0, len(filled), _INFERRED_LINES):
                numbers, lines = zip(*filled[start : start + _INFERRED_LINES], strict=True)
                yield np.array(numbers), self._read_inferring(numbers, lines)

    def _read_inferring(self, numbers: Sequence[int], lines: Sequence[bytes]) -> pa.Table:
        """Checks and reads a few lines, and widens the schema to their keys and types."""
        for number, line in zip(numbers, lines, strict=True):
            if not (line.lstrip().startswith(b"{") and line.rstrip().endswith(b"}")):
                raise self._error(number, "it does not start with { and end with }")
            if line.count(b"{") + line.count(b"[") > _MAX_DEPTH and _depth(line) > _MAX_DEPTH:
                raise self._error(number, f"it is nested over {_MAX_DEPTH} deep")
        data = b"\n".join(lines)
        while True:
            try:
                schema = pa.schema(_times_as_text(pa.struct(self._read(data, None).schema)))
                table = flattened(self._read(data, schema))
                if not (keys := _rounded_keys(table) - self._text_keys):
                    break
            except pa.ArrowInvalid as error:
                if not (keys := _untypable_keys(str(error), data) - self._text_keys):
                    cause = re.sub(r"^JSON parse error: | in row \d+", "", str(error))
                    raise self._error(numbers[self._first_bad_row(lines)], cause) from None
            self._text_keys |= keys
        if len(table) != len(lines):
            row = next((row for row, line in enumerate(lines) if re.search(rb"}\s*{", line)), 0)
            raise self._error(numbers[row], "it has several")
        with contextlib.suppress(pa.ArrowTypeError):
            schema = pa.unify_schemas([self._schema, schema], promote_options="permissive")
        if len(schema) <= MAX_COLUMNS:
            self._schema = schema
        return table

    def _read(self, data: bytes, schema: pa.Schema | None, other_keys: str = "infer") -> pa.Table:
        for key in self._text_keys:
            spellings = (re.escape(json.dumps(key, ensure_ascii=one)) for one in (True, False))
            data = re.sub(f"({'|'.join(spellings)})".encode() + _UNQUOTED_VALUE, _quote_value, data)
        block_size = len(data) + 1 if other_keys == "infer" else 2**21
        return pyarrow.json.read_json(
            pa.py_buffer(data),
            pyarrow.json.ReadOptions(block_size=block_size),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior=other_keys),
        )

    def _first_bad_row(self, lines: Sequence[bytes]) -> int:
        def fails(row: int) -> bool:
            with contextlib.suppress(pa.ArrowInvalid):
                self._read(b"\n".join(lines[: row + 1]), None)
                return False
            return True

        return bisect.bisect_left(range(len(lines) - 1), True, key=fails)

    def _error(self, line: int, cause: str) -> UsageError:
        return self._file.line_error(
            line,
            f"is not a JSON object of the table ({cause}). "
            "JSON Lines has one whole object on each line; jq -c '.[]' makes that of an array.",
        )


def _quote_value(match: re.Match[bytes]) -> bytes:
    key, colon, value = match.groups()
    quoted = b"null" if value in (b"null", b"NaN") else json.dumps(value.decode()).encode()
    return key + colon + quoted


def _times_as_text(kind: pa.DataType) -> pa.DataType:
    """Replaces the timestamps that Arrow infers with strings, since it would drop their zones."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _times_as_text(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_times_as_text(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _untypable_keys(error: str, data: bytes) -> set[str]:
    """The key that Arrow's `error` says has mixed types, and those of numbers that it refuses."""
    mixed = re.findall(r"Column\(.*/(?!\[\])([^/]*)(?:/\[\])*\) changed from", error)
    return {*mixed, *re.findall(r'"([^"\\]*)"\s*:\s*(?:-?\d{19,}|NaN|-?Infinity)', data.decode())}


def _rounded_keys(table: pa.Table) -> set[str]:
    """The keys of numbers, such as long ids, that have more digits than a float64 holds."""
    return {
        key
        for name, column in zip(table.column_names, table.columns, strict=True)
        if pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53
        for key in (name, name.rpartition(".")[2])
    }


def _depth(line: bytes) -> int:
    text = np.frombuffer(line, np.uint8)
    return int(np.max(np.isin(text, list(b"{[")).cumsum() - np.isin(text, list(b"}]")).cumsum()))
