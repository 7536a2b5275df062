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
from rlfw.tables.settings import MOST_COLUMNS
from rlfw.tables.source import Block, Notation, flattened

_SAMPLE_LINES = 10_000
# Types are inferred from few lines at once, since each may bring keys of its own.
_INFERRED_LINES = 500
_DEEPEST = 100
_BARE_VALUE = rb"""(\s*:\s*)([-\w.+]+|\[(?:"(?:[^"\\]|\\.)*"|[^\[\]"])*\])"""

_log = logging.getLogger(__name__)


class JsonLines:
    """The columns are the keys in the first lines."""

    unit, format, header_line = "line", "JSON Lines", 0

    def __init__(self, file: File) -> None:
        self._file, self.notation = file, Notation(file.settings.decimal_mark)
        self._schema = pa.schema([])
        self._as_text: set[str] = set()
        """Keys whose values no one type of Arrow's holds. They are quoted before it reads them."""
        self._met: dict[str, None] = {}
        for lines, table in self._tables(2**20):
            self._met |= dict.fromkeys(table.column_names)
            if lines[-1] >= _SAMPLE_LINES or len(self._met) > MOST_COLUMNS:
                break
        self.header: Sequence[str] = list(self._met)

    def blocks(self) -> Iterator[Block]:
        for lines, table in self._tables():
            columns = dict(zip(table.column_names, table.columns, strict=True))
            for key in sorted(columns.keys() - self._met):
                self._met[key] = None
                _log.warning(
                    f"{self._file.path}, line {lines[np.argmax(columns[key].is_valid())]:,}: the "
                    f"key {key} is left out, since the first {_SAMPLE_LINES:,} lines lack it. To "
                    "keep it, give it as null on the first line."
                )
            absent = pa.chunked_array([pa.nulls(len(lines))])
            yield Block.of(lines, [columns.get(key, absent) for key in self.header])

    def _tables(self, characters: int | None = None) -> Iterator[tuple[Array, pa.Table]]:
        for first, data in self._file.blocks(characters):
            count = data.count(b"\n") + (not data.endswith(b"\n"))
            with contextlib.suppress(pa.ArrowInvalid):
                table = flattened(self._read(data, self._schema, "error"))
                if len(table) == count and not _rounded(table):
                    yield first + np.arange(count), table
                    continue
            filled = [(n, line) for n, line in enumerate(data.split(b"\n"), first) if line.strip()]
            for start in range(0, len(filled), _INFERRED_LINES):
                numbers, lines = zip(*filled[start : start + _INFERRED_LINES], strict=True)
                yield np.array(numbers), self._inferred(numbers, lines)

    def _inferred(self, numbers: Sequence[int], lines: Sequence[bytes]) -> pa.Table:
        for number, line in zip(numbers, lines, strict=True):
            if not (line.lstrip().startswith(b"{") and line.rstrip().endswith(b"}")):
                raise self._fault(number, "it does not start with { and end with }")
            if line.count(b"{") + line.count(b"[") > _DEEPEST and _depth(line) > _DEEPEST:
                raise self._fault(number, f"it is nested over {_DEEPEST} deep")
        data = b"\n".join(lines)
        while True:
            try:
                schema = pa.schema(_without_times(pa.struct(self._read(data, None).schema)))
                table = flattened(self._read(data, schema))
                keys = _rounded(table) - self._as_text
            except pa.ArrowInvalid as error:
                if not (keys := _untypable(str(error), data) - self._as_text):
                    raise self._located(error, numbers, lines) from None
            if not keys:
                break
            self._as_text |= keys
        if len(table) != len(lines):
            several = (
                n for n, line in zip(numbers, lines, strict=True) if re.search(rb"}\s*{", line)
            )
            raise self._fault(next(several, numbers[0]), "it has several")
        with contextlib.suppress(pa.ArrowTypeError):
            schema = pa.unify_schemas([self._schema, schema], promote_options="permissive")
        self._schema = schema if len(schema) <= MOST_COLUMNS else self._schema
        return table

    def _read(self, data: bytes, schema: pa.Schema | None, other_keys: str = "infer") -> pa.Table:
        def quoted(match: re.Match[bytes]) -> bytes:
            gap = match[3] in (b"null", b"NaN")
            value = b"null" if gap else json.dumps(match[3].decode()).encode()
            return match[1] + match[2] + value

        for key in self._as_text:
            spellings = (re.escape(json.dumps(key, ensure_ascii=one)) for one in (True, False))
            data = re.sub(f"({'|'.join(spellings)})".encode() + _BARE_VALUE, quoted, data)
        block_size = len(data) + 1 if other_keys == "infer" else 2**21
        return pyarrow.json.read_json(
            pa.py_buffer(data),
            pyarrow.json.ReadOptions(block_size=block_size),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior=other_keys),
        )

    def _located(
        self, error: Exception, numbers: Sequence[int], lines: Sequence[bytes]
    ) -> UsageError:
        def spoils(row: int) -> bool:
            with contextlib.suppress(pa.ArrowInvalid):
                return self._read(b"\n".join(lines[: row + 1]), None) is None
            return True

        row = bisect.bisect_left(range(len(lines) - 1), True, key=spoils)
        return self._fault(numbers[row], re.sub(r"^JSON parse error: | in row \d+", "", str(error)))

    def _fault(self, line: int, cause: str) -> UsageError:
        return UsageError(
            f"{self._file.path}, line {line:,} is not a JSON object of the table ({cause}). "
            "JSON Lines has one whole object on each line; jq -c '.[]' makes that of an array."
        )


def _without_times(kind: pa.DataType) -> pa.DataType:
    """Arrow takes text that looks like a time for one, and drops its zone."""
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_times(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _untypable(error: str, data: bytes) -> set[str]:
    """The key that Arrow's `error` says has mixed types, and those of numbers that it refuses."""
    mixed = re.findall(r"Column\(.*/(?!\[\])([^/]*)(?:/\[\])*\) changed from", error)
    return {*mixed, *re.findall(r'"([^"\\]*)"\s*:\s*(?:-?\d{19,}|NaN|-?Infinity)', data.decode())}


def _rounded(table: pa.Table) -> set[str]:
    """The keys of numbers, such as long ids, that have more digits than a float64 holds."""
    return {
        key
        for name, column in zip(table.column_names, table.columns, strict=True)
        if pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53
        for key in (name, name.rpartition(".")[2])
    }


def _depth(line: bytes) -> int:
    brackets = np.frombuffer(line, np.uint8) | 32
    return int(np.cumsum((brackets == ord("{")).astype(int) - (brackets == ord("}"))).max())
