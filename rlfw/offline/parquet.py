"""Reads Parquet."""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from rlfw.core.errors import UsageError
from rlfw.offline.files import File
from rlfw.offline.json_lines import column_text
from rlfw.offline.numbers import Notation
from rlfw.offline.settings import ReadSettings
from rlfw.offline.source import Block, given_mark

_BLOCK_CELLS = 2**20
_CELLS_OF_A_LIST = 32


class Parquet:
    """Its values become text too, so that a table means the same in every format."""

    unit, format, header_line = "row", "Parquet", 0

    def __init__(self, file: File, settings: ReadSettings) -> None:
        self._file = file
        self.notation = Notation(given_mark(settings))
        with self._opened() as parquet:
            empty = flattened(parquet.schema_arrow.empty_table())
        self.header: Sequence[str] = empty.column_names
        self._rows = block_rows(empty.schema)

    def blocks(self) -> Iterator[Block]:
        read = 0
        with self._opened() as parquet:
            for batch in parquet.iter_batches(self._rows, use_threads=False):
                yield as_block(flattened(pa.Table.from_batches([batch])), read)
                read += len(batch)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        with self._file.binary() as stream, contextlib.ExitStack() as stack:
            if not isinstance(stream, io.BufferedReader):
                # Parquet is read out of order, which would unpack the file again and again.
                unpacked = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(stream, unpacked)
                stream = unpacked
            try:
                yield pyarrow.parquet.ParquetFile(stream, buffer_size=2**16, pre_buffer=False)
            except pa.ArrowException as error:
                raise UsageError(f"Cannot read {self._file.path} as Parquet: {error}") from error


def flattened(table: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def block_rows(schema: pa.Schema) -> int:
    cells = sum(_CELLS_OF_A_LIST if pa.types.is_nested(kind) else 1 for kind in schema.types)
    return max(1, _BLOCK_CELLS // max(1, cells))


def as_block(table: pa.Table, read: int) -> Block:
    """`read` counts the rows before these."""
    columns = [column_text(column.combine_chunks()) for column in table.columns]
    return Block(read + 1 + np.arange(len(table)), columns)
