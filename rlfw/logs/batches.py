"""Training batches, whose rows stay in a scratch file so that memory does not grow with a log."""

import functools
import os
import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from rlfw.core.errors import StorageError, UsageError
from rlfw.core.state import Block
from rlfw.core.types import Array
from rlfw.logs.settings import check_arms
from rlfw.tables.encoder import CELL_TYPES, Column, decoded
from rlfw.tables.settings import MOST_CATEGORIES

FEATURE_PREFIX = "feature:"
"""Precedes a feature's name in a record batch."""
OWN_FEATURES, OFFERED_FEATURES = "arm_features", "offered_features"
"""In the rows of a log of events, the features of the arm that was taken and of each on offer."""
UNRECORDED = np.uint64(1)
"""The unit of a kept row whose log had no column of units. A row that names none has 0."""

RowFilter = Callable[[Array, Array], Array]
"""Marks rows by their days and their units."""


class ScratchFile:
    """An unnamed temporary file of arrays, made in `folder` or the system's at the first write.

    The file is deleted with its last block, or with the process.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def put(self, array: Array) -> Block:
        try:
            start = self._file.tell()
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            folder = self._folder or tempfile.gettempdir()
            message = f"Cannot write a scratch file in {folder}: {error.strerror}."
            raise StorageError(message) from error
        return _ScratchBlock(self, start, array.dtype, array.shape)

    def read_into(self, array: Array, start: int) -> None:
        rest = array.reshape(-1).view(np.uint8).data
        while len(rest):
            count = os.preadv(self._file.fileno(), [rest], start)
            rest, start = rest[count:], start + count


@dataclass(frozen=True)
class _ScratchBlock:
    scratch: ScratchFile
    start: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def load(self) -> Array:
        array = np.empty(self.shape, self.dtype)
        self.scratch.read_into(array, self.start)
        return array


def serialized(records: pa.RecordBatch) -> Array:
    """Returns the bytes of an Arrow IPC stream that holds `records`."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, records.schema) as writer:
        writer.write_batch(records)
    return np.frombuffer(sink.getvalue(), np.uint8)


def deserialized(block: Block) -> pa.RecordBatch:
    return pa.ipc.open_stream(pa.py_buffer(block.load())).read_next_batch()


def compacted(records: pa.RecordBatch) -> pa.RecordBatch:
    """Drops from the columns' dictionaries the values of rows that were filtered out."""
    columns = {
        name: decoded(column).dictionary_encode()
        for name, column in zip(records.schema.names, records.columns, strict=True)
        if pa.types.is_dictionary(column.type)
    }
    return replaced(records, **columns)


def replaced(records: pa.RecordBatch, **columns: Array | pa.Array) -> pa.RecordBatch:
    for name, values in columns.items():
        records = records.set_column(records.schema.get_field_index(name), name, pa.array(values))
    return records


@dataclass
class TrainingBatch:
    """The rows of one day that are ready to be learned together."""

    day: int
    name: str
    """The day's name: a date, or a file's name."""
    rows: int = 0
    has_propensities: bool = False
    of_events: bool = False
    """Whether rows come from a log of events, whose features were known before each decision."""
    has_pages: bool = False
    has_units: bool = False
    blocks: list[Block] = field(default_factory=list)

    def append(self, records: pa.RecordBatch, scratch: ScratchFile) -> None:
        self.rows += len(records)
        self.has_propensities |= not np.isnan(records["propensity"].to_numpy()).all()
        self.of_events |= OWN_FEATURES in records.schema.names
        self.has_pages |= bool(records["page"].to_numpy().any())
        self.has_units |= bool(records["unit"].to_numpy().any())
        self.blocks.append(scratch.put(serialized(records)))

    def record_batches(self) -> Iterator[pa.RecordBatch]:
        """Loads the rows in parts.

        Where a part ends depends on the file's format, so nothing that is learned may depend on it.
        """
        return map(deserialized, self.blocks)

    @functools.cached_property
    def counts(self) -> dict[str, Counter[str]]:
        """Counts how often each value occurs, for each column of text or of lists of text."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for records in self.record_batches():
            for name, column in zip(records.schema.names, records.columns, strict=True):
                if is_list := column.type == CELL_TYPES["list"]:
                    column = column.flatten().dictionary_encode()
                if pa.types.is_dictionary(column.type):
                    times = np.bincount(column.indices.to_numpy())
                    values = column.dictionary.take(np.flatnonzero(times)).to_pylist()
                    counts[name].update(dict(zip(values, times[times > 0].tolist(), strict=True)))
                    # No request may stop training, and a list's rare items share a feature.
                    if not self.of_events and (name == "available" or not is_list):
                        self._check(name, len(counts[name]))
        return counts

    def _check(self, name: str, values: int) -> None:
        if name in ("action", "available"):
            check_arms(values, f"Day {self.name}")
        elif values > MOST_CATEGORIES + 1:  # One may be the empty cell.
            raise UsageError(
                f"On day {self.name}, column {name.removeprefix(FEATURE_PREFIX)} has over "
                f"{MOST_CATEGORIES:,} categories, which is the limit. Group its values."
            )


def cells_of(records: pa.RecordBatch, column: Column) -> pa.Array:
    """Returns a feature's cells, or empty ones if `records` lacks the column."""
    name = FEATURE_PREFIX + column.name
    return records[name] if name in records.schema.names else column.gaps(len(records))
