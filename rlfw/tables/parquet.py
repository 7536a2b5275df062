"""Reads Parquet."""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from rlfw.core.errors import UsageError
from rlfw.core.types import Array
from rlfw.tables.files import File
from rlfw.tables.numbers import Notation
from rlfw.tables.settings import LONGEST_LINE
from rlfw.tables.source import Block, flattened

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
