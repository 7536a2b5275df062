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
from rlfw.offline.json_lines import as_text
from rlfw.offline.numbers import Notation
from rlfw.offline.settings import ReadSettings
from rlfw.offline.source import Block, cast_to_text, given_mark

_BLOCK_CELLS = 2**20


class Parquet:
    """Its values become text too, so that a table means the same in every format."""

    unit, format, header_line = "row", "Parquet", 0

    def __init__(self, file: File, settings: ReadSettings) -> None:
        self._file = file
        self.notation = Notation(given_mark(settings))
        with self._opened() as parquet:
            self.header: Sequence[str] = _flattened(parquet.schema_arrow.empty_table()).column_names

    def blocks(self) -> Iterator[Block]:
        read = 0
        with self._opened() as parquet:
            for batch in parquet.iter_batches(_BLOCK_CELLS // len(self.header), use_threads=False):
                table = _flattened(pa.Table.from_batches([batch]))
                columns = [_text(column.combine_chunks()) for column in table.columns]
                yield Block(read + 1 + np.arange(len(batch)), columns)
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


def _flattened(table: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _text(values: pa.Array) -> pa.Array:
    try:
        return cast_to_text(values)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return as_text(values.to_pylist())
