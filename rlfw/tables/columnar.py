"""Reads tables whose columns have types: Parquet files, and data frames in memory."""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from rlfw.core.errors import UsageError, counted
from rlfw.core.types import Array
from rlfw.tables.files import File
from rlfw.tables.settings import LONGEST_LINE
from rlfw.tables.source import Block, Notation, column_text, flattened, python_text

_BLOCK_CELLS, _BLOCK_BYTES = 2**20, 2**25
_CELLS_OF_A_LIST = 32


class Parquet:
    """Its values mean what they would as text, so that a table is the same in every format."""

    unit, format, header_line = "row", "Parquet", 0

    def __init__(self, file: File) -> None:
        self._file, self.notation = file, Notation(file.settings.decimal_mark)
        with self._opened() as parquet:
            empty, metadata = flattened(parquet.schema_arrow.empty_table()), parquet.metadata
        self.header: Sequence[str] = empty.column_names
        self._rows, plain = block_rows(empty.schema), set()
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            chunks = [*map(group.column, range(group.num_columns))]
            plain |= {one.path_in_schema for one in chunks if not one.has_dictionary_page}
            size = sum(max(one.total_uncompressed_size, 4 * one.num_values) for one in chunks)
            self._rows = min(self._rows, self._rows_at_once(size / max(1, group.num_rows)))
        # Rows can share one long string, which must not be copied for each before it is measured.
        self._coded = [column.path for column in metadata.schema if column.path not in plain]

    def blocks(self) -> Iterator[Block]:
        read = 0
        with self._opened(self._coded) as parquet:
            for batch in parquet.iter_batches(self._rows, use_threads=False):
                table = flattened(pa.Table.from_batches([batch]))
                sizes = sum(_decoded_bytes(column.combine_chunks()) for column in table.columns)
                step = self._rows_at_once(np.max(sizes))
                for part in (table.slice(start, step) for start in range(0, len(table), step)):
                    yield Block.of(np.arange(read, read := read + len(part)) + 1, part.columns)

    def _rows_at_once(self, row_bytes: float) -> int:
        if row_bytes > LONGEST_LINE:
            raise UsageError(
                f"{self._file.path} has a row of over {LONGEST_LINE:,} bytes, which is the limit. "
                "Save it without its longest cells."
            )
        return int(_BLOCK_BYTES / max(1, row_bytes))

    @contextlib.contextmanager
    def _opened(self, coded: Sequence[str] = ()) -> Iterator[pyarrow.parquet.ParquetFile]:
        with self._file.binary() as stream, contextlib.ExitStack() as stack:
            if not isinstance(stream, io.BufferedReader):
                # Parquet is read out of order, which would unpack the file again and again.
                unpacked = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, unpacked)
                stream = unpacked
            try:
                yield pyarrow.parquet.ParquetFile(
                    stream, read_dictionary=coded, buffer_size=2**16, pre_buffer=False
                )
            except pa.ArrowException as error:
                raise UsageError(f"Cannot read {self._file.path} as Parquet: {error}") from error


def block_rows(schema: pa.Schema) -> int:
    cells = sum(_CELLS_OF_A_LIST if pa.types.is_nested(kind) else 1 for kind in schema.types)
    return max(1, _BLOCK_CELLS // max(1, cells))


def _decoded_bytes(values: pa.Array) -> Array:
    """For each row, those of the strings that it takes from a dictionary."""
    if pa.types.is_dictionary(values.type):
        sizes: Array = (
            pc.binary_length(values.dictionary).take(values.indices).fill_null(0).to_numpy()
        )
        return sizes.astype(np.int64)
    if pa.types.is_struct(values.type):
        return np.asarray(sum(map(_decoded_bytes, values.flatten())))
    if pa.types.is_list(values.type) or pa.types.is_large_list(values.type):
        rows = pc.list_parent_indices(values).to_numpy()
        return np.bincount(rows, _decoded_bytes(values.flatten()), len(values))
    return np.zeros(len(values))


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
