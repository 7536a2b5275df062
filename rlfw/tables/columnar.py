"""Reads tables whose columns have types: Parquet files, and data frames in memory."""

import contextlib
import io
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from rlfw.core.errors import UsageError, counted
from rlfw.core.types import Array
from rlfw.tables.files import File
from rlfw.tables.settings import MAX_LINE_BYTES
from rlfw.tables.source import Block, NumberNotation, flattened, is_list, objects_to_text, to_text

_BLOCK_CELLS, _BLOCK_BYTES = 2**20, 2**25
_CELLS_PER_LIST = 32
_FORMS = "Give a data frame, an Arrow table, a dict of columns, or a list of dicts, one a row."
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def block_rows(schema: pa.Schema) -> int:
    """How many rows of this schema to handle at once."""
    cells = sum(_CELLS_PER_LIST if pa.types.is_nested(kind) else 1 for kind in schema.types)
    return max(1, _BLOCK_CELLS // max(1, cells))


class ParquetSource:
    unit, format, header_line = "row", "Parquet", 0

    def __init__(self, file: File) -> None:
        self._file, self.notation = file, NumberNotation(file.settings.decimal_mark)
        with self._open() as parquet:
            empty, metadata = flattened(parquet.schema_arrow.empty_table()), parquet.metadata
        self.header: Sequence[str] = empty.column_names
        self._batch_rows, plain = block_rows(empty.schema), set()
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            chunks = [group.column(index) for index in range(group.num_columns)]
            plain |= {one.path_in_schema for one in chunks if not one.has_dictionary_page}
            size = sum(max(one.total_uncompressed_size, 4 * one.num_values) for one in chunks)
            row_bytes = size / max(1, group.num_rows)
            self._batch_rows = min(self._batch_rows, self._rows_per_block(row_bytes))
        # Rows can share one long string, which must not be copied for each before it is measured.
        self._dictionaries = [one.path for one in metadata.schema if one.path not in plain]

    def blocks(self) -> Iterator[Block]:
        first_row = 1
        with self._open(self._dictionaries) as parquet:
            for batch in parquet.iter_batches(self._batch_rows, use_threads=False):
                table = flattened(pa.Table.from_batches([batch]))
                sizes = sum(_decoded_bytes(column.combine_chunks()) for column in table.columns)
                yield from _slices(table, self._rows_per_block(np.max(sizes)), first_row)
                first_row += len(table)

    def _rows_per_block(self, row_bytes: float) -> int:
        if row_bytes > MAX_LINE_BYTES:
            raise UsageError(
                f"{self._file.path} has a row of over {MAX_LINE_BYTES:,} bytes, which is the "
                "limit. Save it without its longest cells."
            )
        return int(_BLOCK_BYTES / max(1, row_bytes))

    @contextlib.contextmanager
    def _open(self, dictionaries: Sequence[str] = ()) -> Iterator[pyarrow.parquet.ParquetFile]:
        with self._file.binary() as stream, contextlib.ExitStack() as stack:
            if not isinstance(stream, io.BufferedReader):
                # Parquet is read out of order, which would decompress the file again and again.
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, copy)
                stream = copy
            try:
                yield pyarrow.parquet.ParquetFile(
                    stream, read_dictionary=dictionaries, buffer_size=2**16, pre_buffer=False
                )
            except pa.ArrowException as error:
                raise UsageError(f"Cannot read {self._file.path} as Parquet: {error}") from error


def _decoded_bytes(values: pa.Array) -> Array:
    """`[rows]`: the size of the strings that each row takes from a dictionary."""
    if pa.types.is_dictionary(values.type):
        sizes = pc.binary_length(values.dictionary).take(values.indices)
        return np.asarray(sizes.fill_null(0), np.int64)
    if pa.types.is_struct(values.type):
        return np.asarray(sum(map(_decoded_bytes, values.flatten())))
    if is_list(values):
        rows = pc.list_parent_indices(values).to_numpy()
        return np.bincount(rows, _decoded_bytes(values.flatten()), len(values))
    return np.zeros(len(values))


def _slices(table: pa.Table, rows: int, first_row: int = 1) -> Iterator[Block]:
    for start in range(0, len(table), rows):
        part = table.slice(start, rows)
        yield Block.of(first_row + start + np.arange(len(part)), part.columns)


class MemorySource:
    unit, format, header_line = "row", "a table in memory", 0

    def __init__(self, data: object, title: str) -> None:
        self.notation = NumberNotation()
        self._table = flattened(_to_arrow(data, title))
        self.header: Sequence[str] = self._table.column_names

    def blocks(self) -> Iterator[Block]:
        return _slices(self._table, block_rows(self._table.schema))


def _to_arrow(data: Any, title: str) -> pa.Table:
    if hasattr(data, "__arrow_c_stream__"):
        # Arrow refuses a pandas frame that has a column of mixed types.
        with contextlib.suppress(*_CONVERSION_ERRORS):
            return pa.RecordBatchReader.from_stream(data).read_all()
    if isinstance(data, Mapping) or (hasattr(data, "columns") and hasattr(data, "items")):
        columns = [(str(name), values) for name, values in data.items()]
        _check_columns(columns, title)
    elif isinstance(data, Sequence) and not isinstance(data, str | bytes):
        for number, row in enumerate(data, 1):
            if not isinstance(row, Mapping):
                kind = type(row).__name__
                raise UsageError(f"{title}, row {number:,} is of type {kind}. {_FORMS}")
        columns = _rows_to_columns(data, "")
    else:
        kind = type(data).__name__
        raise UsageError(f"Cannot read {title} from a value of type {kind}. {_FORMS}")
    flat = [column for name, values in columns for column in _flat_columns(name, values)]
    return pa.Table.from_arrays([array for _, array in flat], [name for name, _ in flat])


def _check_columns(columns: Sequence[tuple[str, Any]], title: str) -> None:
    for name, values in columns:
        ordered = isinstance(values, Sequence) or hasattr(values, "__array__")
        if not ordered or isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0:
            raise UsageError(
                f"{title}, column {name} is one {type(values).__name__}, not a list of values. "
                "Give one row as a list of one dict."
            )
        if len(values) != len(columns[0][1]):
            raise UsageError(
                f"{title}, column {name} has {counted(len(values), 'value')}, and column "
                f"{columns[0][0]} has {len(columns[0][1]):,}. Give each a value for every row."
            )


def _rows_to_columns(rows: Sequence[Mapping[Any, Any]], prefix: str) -> list[tuple[str, Any]]:
    keys = dict.fromkeys(key for row in rows for key in row)
    return [(f"{prefix}{key}", [row.get(key) for row in rows]) for key in keys]


def _flat_columns(name: str, values: Any) -> Iterator[tuple[str, pa.Array]]:
    """Converts a column to Arrow. Key `b` of the mappings in column `a` is the column `a.b`."""
    if not isinstance(values, Sequence) and getattr(values, "dtype", None) != np.dtype(object):
        with contextlib.suppress(*_CONVERSION_ERRORS):
            is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
            yield name, values if is_arrow else pa.array(values, from_pandas=True)
            return
    values = list(values)
    if any(issubclass(kind, Mapping) for kind in set(map(type, values))):
        inner = [value if isinstance(value, Mapping) else {} for value in values]
        for column in _rows_to_columns(inner, f"{name}."):
            yield from _flat_columns(*column)
        values = [None if isinstance(value, Mapping) else value for value in values]
        if all(value is None for value in values):
            return
    yield name, _mixed_to_text(values)


def _mixed_to_text(values: Sequence[Any]) -> pa.Array:
    """Converts each type apart, or Arrow would make True a number and give all times one zone."""
    rows_by_type = defaultdict(list)
    for row, value in enumerate(values):
        rows_by_type[type(value), id(getattr(value, "tzinfo", None))].append(row)
    if len(groups := list(rows_by_type.values())) <= 1:
        return _uniform_to_text(values)
    parts = [_uniform_to_text([values[row] for row in rows]) for rows in groups]
    return pa.concat_arrays(parts).take(np.argsort(np.concatenate(groups)))


def _uniform_to_text(values: Sequence[Any]) -> pa.Array:
    if values and isinstance(values[0], np.datetime64):
        values = np.array(values, "datetime64[us]").tolist()
    with contextlib.suppress(*_CONVERSION_ERRORS):
        array = pa.array(values, from_pandas=True)
        if not isinstance(array.type, pa.BaseExtensionType):  # Arrow would give a UUID's bytes.
            return to_text(array)
    return objects_to_text([_to_builtin(value) for value in values])


def _to_builtin(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | set | frozenset):
        return [_to_builtin(item) for item in value]
    return value if isinstance(value, str | bytes | int | float | dict | None) else str(value)
