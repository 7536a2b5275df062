"""Reads the tables that Python callers hold."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rlfw.core.errors import UsageError, counted
from rlfw.tables.numbers import Notation
from rlfw.tables.parquet import block_rows
from rlfw.tables.source import Block, column_text, flattened, python_text

_FORMS = "Give a data frame, an Arrow table, a dict of columns, or a list of dicts, one a row."
_UNFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)


class InMemory:
    """Its values become text as Parquet's do, so that they mean the same as in a file."""

    unit, format, header_line = "row", "a table in memory", 0

    def __init__(self, data: object, title: str) -> None:
        self.notation = Notation()
        self._table = _as_arrow(data, title)
        self.header: Sequence[str] = self._table.column_names

    def blocks(self) -> Iterator[Block]:
        rows = block_rows(self._table.schema)
        for start in range(0, len(self._table), rows):
            part = self._table.slice(start, rows)
            yield Block.of(start + 1 + np.arange(len(part)), part.columns)


def _as_arrow(data: Any, title: str) -> pa.Table:
    if hasattr(data, "__arrow_c_stream__"):
        with contextlib.suppress(*_UNFIT):
            return flattened(pa.RecordBatchReader.from_stream(data).read_all())
    # Arrow refuses a pandas frame that has a column of mixed types.
    if isinstance(data, Mapping) or (hasattr(data, "columns") and hasattr(data, "items")):
        columns = [(str(name), values) for name, values in data.items()]
        _check_columns(columns, title)
    elif isinstance(data, Sequence) and not isinstance(data, str | bytes):
        for number, row in enumerate(data, 1):
            if not isinstance(row, Mapping):
                raise UsageError(f"{title}, row {number:,} is of type {_kind(row)}. {_FORMS}")
        columns = _by_key(data, "")
    else:
        raise UsageError(f"Cannot read {title} from a value of type {_kind(data)}. {_FORMS}")
    leaves = [leaf for name, values in columns for leaf in _leaves(name, values)]
    arrays, names = [array for _, array in leaves], [name for name, _ in leaves]
    return flattened(pa.Table.from_arrays(arrays, names))


def _kind(value: object) -> str:
    return type(value).__name__


def _check_columns(columns: Sequence[tuple[str, Any]], title: str) -> None:
    for name, values in columns:
        ordered = isinstance(values, Sequence) or hasattr(values, "__array__")
        if not ordered or isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0:
            raise UsageError(
                f"{title}, column {name} is one {_kind(values)}, not a list of values. "
                "Give one row as a list of one dict."
            )
        if len(values) != len(columns[0][1]):
            raise UsageError(
                f"{title}, column {name} has {counted(len(values), 'value')}, and column "
                f"{columns[0][0]} has {len(columns[0][1]):,}. Give each a value for every row."
            )


def _by_key(rows: Sequence[Mapping[Any, Any]], prefix: str) -> list[tuple[str, Any]]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return [(f"{prefix}{key}", [row.get(key) for row in rows]) for key in keys]


def _leaves(name: str, values: Any) -> Iterator[tuple[str, pa.Array]]:
    """Key `b` of the mappings in column `a` is the column `a.b`."""
    if not isinstance(values, Sequence) and getattr(values, "dtype", None) != np.dtype(object):
        with contextlib.suppress(*_UNFIT):
            is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
            yield name, values if is_arrow else pa.array(values, from_pandas=True)
            return
    values = list(values)
    if any(issubclass(kind, Mapping) for kind in set(map(type, values))):
        inner = [value if isinstance(value, Mapping) else {} for value in values]
        for column in _by_key(inner, f"{name}."):
            yield from _leaves(*column)
        values = [None if isinstance(value, Mapping) else value for value in values]
        if all(value is None for value in values):
            return
    yield name, _mixed_text(values)


def _mixed_text(values: Sequence[Any]) -> pa.Array:
    """Each kind by itself: Arrow would make True a number, and give all times one zone."""
    rows: dict[object, list[int]] = {}
    for row, value in enumerate(values):
        rows.setdefault((type(value), id(getattr(value, "tzinfo", None))), []).append(row)
    if len(rows) <= 1:
        return _text(values)
    parts = [_text([values[row] for row in kind]) for kind in rows.values()]
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate(list(rows.values()))))


def _text(values: Sequence[Any]) -> pa.Array:
    if values and isinstance(values[0], np.datetime64):
        values = np.array(values, "datetime64[us]").tolist()
    with contextlib.suppress(*_UNFIT):
        array = pa.array(values, from_pandas=True)
        # Arrow would spell a UUID as its bytes.
        if not isinstance(array.type, pa.BaseExtensionType):
            return column_text(array)
    return python_text([_plain(value) for value in values])


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    return value if isinstance(value, str | bytes | int | float | dict | None) else str(value)
