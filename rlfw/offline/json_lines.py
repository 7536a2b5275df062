"""Reads JSON Lines."""

import contextlib
import itertools
import json
import logging
import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from rlfw.core.errors import UsageError
from rlfw.offline.files import File
from rlfw.offline.numbers import Notation
from rlfw.offline.settings import ReadSettings
from rlfw.offline.source import BLOCK_CHARACTERS, Block, cast_to_text, given_mark

_SAMPLE_LINES = 10_000
_JSON = json.JSONEncoder(ensure_ascii=False, default=str)

_log = logging.getLogger(__name__)


class JsonLines:
    """The columns are the keys in the first lines. Key `b` of an inner object `a` is `a.b`."""

    unit, format, header_line = "line", "JSON Lines", 0

    def __init__(self, file: File, encoding: str, settings: ReadSettings) -> None:
        self._file, self._encoding = file, encoding
        self.notation = Notation(given_mark(settings))
        kinds: dict[str, set[type]] = {}
        items: dict[str, set[type]] = {}
        with file.text(encoding) as stream:
            for _, record in self._records(itertools.islice(stream, _SAMPLE_LINES), 0):
                for key, value in record.items():
                    kinds.setdefault(key, set()).add(type(value))
                    if isinstance(value, list):
                        items.setdefault(key, set()).update(map(type, value))
        self.header: Sequence[str] = list(kinds)
        self._met = set(kinds)
        self._types = [_arrow_type(kinds[key], items.get(key, set())) for key in kinds]

    def blocks(self) -> Iterator[Block]:
        read = 0
        with self._file.text(self._encoding) as stream:
            while lines := stream.readlines(BLOCK_CHARACTERS):
                yield self._uniform(lines, read) or self._varied(lines, read)
                read += len(lines)

    def _uniform(self, lines: list[str], read: int) -> Block | None:
        """Arrow's reader, which is quick: None unless each line fits the first lines' types."""
        data = "".join(lines).encode()
        with contextlib.suppress(pa.ArrowInvalid, UnicodeError):
            schema = pa.schema(zip(self.header, self._types, strict=True))
            table = pyarrow.json.read_json(
                pa.py_buffer(data),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error"),
            )
            if len(table) == len(lines):
                columns = [column_text(one.combine_chunks()) for one in table.columns]
                return Block(read + 1 + np.arange(len(lines)), columns)
        return None

    def _varied(self, lines: list[str], read: int) -> Block:
        starts, width = [], len(self.header)
        cells: list[Any] = []
        for line, record in self._records(lines, read):
            starts.append(line)
            usual = list(record) == self.header
            cells += record.values() if usual else self._in_order(record, line)
        return Block(np.array(starts, int), [as_text(cells[n::width]) for n in range(width)])

    def _in_order(self, record: dict[str, Any], line: int) -> Iterable[Any]:
        for key in sorted(record.keys() - self._met):
            self._met.add(key)
            _log.warning(
                f"{self._file.path}, line {line:,}: the key {key} is left out, since the first "
                f"{_SAMPLE_LINES:,} lines lack it. To keep it, give it as null on the first line."
            )
        return map(record.get, self.header)

    def _records(self, lines: Iterable[str], read: int) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(lines, read + 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise self._not_an_object(
                    number, getattr(error, "msg", "it is too large")
                ) from None
            if not isinstance(record, dict):
                raise self._not_an_object(number, "it is another kind of value")
            yield number, dict(_flattened(record)) if line.count("{") > 1 else record

    def _not_an_object(self, line: int, cause: str) -> UsageError:
        return UsageError(
            f"{self._file.path}, line {line:,} is not a JSON object ({cause}). "
            "JSON Lines has one whole object on each line; jq -c '.[]' makes that of an array."
        )


def _arrow_type(kinds: set[type], items: set[type]) -> pa.DataType:
    kinds = kinds - {type(None)}
    if kinds == {list} and items in ({str}, {int}):
        return pa.list_(pa.string() if str in items else pa.int64())
    if kinds in ({bool}, {int}):
        return pa.bool_() if bool in kinds else pa.int64()
    return pa.float64() if kinds in ({float}, {int, float}) else pa.string()


def column_text(values: pa.Array) -> pa.Array:
    """Of any type. One that Arrow cannot spell is spelled as in JSON."""
    if values.type == pa.uuid():
        return as_text(values.to_pylist())
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
        if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
            return _list_text(values)
        return cast_to_text(values)
    return as_text(values.to_pylist())


def _list_text(lists: pa.Array) -> pa.Array:
    """Spells each distinct item once, which is quick for lists of labels."""
    coded = lists.flatten().dictionary_encode(null_encoding="encode")
    items = pa.array(map(_JSON.encode, coded.dictionary.to_pylist()), pa.string())
    ends = np.cumsum(lists.value_lengths().fill_null(0).to_numpy())
    spelled = pa.ListArray.from_arrays(np.append(0, ends), items.take(coded.indices))
    text = pc.binary_join_element_wise("[", pc.binary_join(spelled, ", "), "]", "")
    return pc.if_else(lists.is_valid(), text, "")


def as_text(values: Sequence[Any]) -> pa.Array:
    """Numbers, booleans and lists are spelled as in JSON."""
    if set(map(type, values)) - {type(None)} in ({str}, {bool}, {int}, {float}):
        with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
            return cast_to_text(pa.array(values))
    return cast_to_text(pa.array(map(_spelled, values), pa.string()))


def _spelled(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool | int | float | uuid.UUID):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.hex()
    text = value if isinstance(value, str) else _JSON.encode(value)
    return text.encode(errors="replace").decode()  # JSON can spell half of a surrogate pair.


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
