"""Keeps arrays on a disk until they are needed, so that memory does not follow a log's size."""

import os
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rlfw.core.errors import StorageError
from rlfw.core.state import Block
from rlfw.core.types import Array


class Spool:
    """A file without a name, which goes with its last block, or with the process."""

    def __init__(self, folder: Path | None = None) -> None:
        """None is the system's temporary folder."""
        self._place = folder or tempfile.gettempdir()
        try:
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        except OSError as error:
            raise self._failure(error) from error
        weakref.finalize(self, self._file.close)

    def put(self, array: Array) -> Block:
        start = self._file.tell()
        try:
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise self._failure(error) from error
        return _Spooled(self, start, array.dtype, array.shape)

    def read_into(self, array: Array, start: int) -> None:
        rest = array.reshape(-1).view(np.uint8).data
        while len(rest):
            count = os.preadv(self._file.fileno(), [rest], start)
            rest, start = rest[count:], start + count

    def _failure(self, error: OSError) -> StorageError:
        return StorageError(f"Cannot write a scratch file in {self._place}: {error.strerror}.")


@dataclass(frozen=True)
class _Spooled:
    spool: Spool
    start: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def load(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        self.spool.read_into(array, self.start)
        return array


def packed(batch: pa.RecordBatch) -> Array:
    """As the bytes of an Arrow IPC stream."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)


def unpacked(block: Block) -> pa.RecordBatch:
    return pa.ipc.open_stream(pa.py_buffer(block.load())).read_next_batch()


def replaced(batch: pa.RecordBatch, **columns: Array | pa.Array) -> pa.RecordBatch:
    for name, values in columns.items():
        batch = batch.set_column(batch.schema.get_field_index(name), name, pa.array(values))
    return batch
