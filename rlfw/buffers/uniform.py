"""A uniform replay buffer on TF-Agents' `TFUniformReplayBuffer`."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from rlfw.buffers.base import SampledBuffer
from rlfw.buffers.records import as_bytes, from_bytes
from rlfw.core.tf_agents_import import importing_tf_agents
from rlfw.core.types import Array

_log = logging.getLogger(__name__)

# A call into TensorFlow costs as much for one record as for hundreds, so they are added in blocks.
_BLOCK_ROWS = 256


def _import_tf_agents_buffer() -> Any:
    """Returns the class, or None where TF-Agents is not installed."""
    try:
        with importing_tf_agents():
            from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
    except ModuleNotFoundError as error:
        if error.name != "tf_agents":
            raise
        return None
    return TFUniformReplayBuffer


_TFUniformReplayBuffer = _import_tf_agents_buffer()


class _TFAgentsStore:
    """A `TFUniformReplayBuffer` with a writer for each row of a block.

    Its `get_next` draws from an op whose state no checkpoint holds, so a resume would not be exact.
    Rows are therefore read by position, from the table that the buffer has `table_fn` make.
    """

    def __init__(self, blocks: int, block_rows: int, record_bytes: int) -> None:
        from tf_agents.replay_buffers.table import Table

        spec = tf.TensorSpec([record_bytes], tf.uint8, "record")
        tables = {}

        def make_table(content: tf.TensorSpec, capacity: int) -> Any:
            tables[content] = Table(content, capacity)
            return tables[content]

        self.buffer = _TFUniformReplayBuffer(
            spec, batch_size=block_rows, max_length=blocks, device="CPU:0", table_fn=make_table
        )
        self._blocks, self._block_rows = blocks, block_rows

        def add_block(block: tf.Tensor) -> None:
            self.buffer.add_batch(block)  # It returns an op, which a traced function may not.

        block = tf.TensorSpec([block_rows, record_bytes], tf.uint8)
        self._add = _traced(add_block, block)
        self._read = _traced(tables[spec].read, tf.TensorSpec([None], tf.int64))

    def add(self, block: Array) -> None:
        self._add(block)

    def read(self, serials: Array) -> Array:
        block, writer = np.divmod(serials, self._block_rows)
        rows: Array = self._read(writer * self._blocks + block % self._blocks).numpy()
        return rows

    def clear(self) -> None:
        self.buffer.clear()


def _traced(method: Callable[[tf.Tensor], Any], argument: tf.TensorSpec) -> Callable[[Array], Any]:
    function = method
    if not tf.config.functions_run_eagerly():
        with tf.device("CPU:0"):
            function = tf.function(method, autograph=False).get_concrete_function(argument)

    def call(array: Array) -> Any:
        with tf.device("CPU:0"):
            return function(tf.constant(array))

    return call


class _NumpyStore:
    """The same store in NumPy, for where TF-Agents cannot be installed."""

    def __init__(self, blocks: int, block_rows: int, record_bytes: int) -> None:
        self._rows = np.empty((blocks * block_rows, record_bytes), np.uint8)
        self._next = 0

    def add(self, block: Array) -> None:
        self._rows[self._next : self._next + len(block)] = block
        self._next = (self._next + len(block)) % len(self._rows)

    def read(self, serials: Array) -> Array:
        return np.take(self._rows, serials % len(self._rows), axis=0)

    def clear(self) -> None:
        self._next = 0


class UniformBuffer(SampledBuffer):
    """A uniform buffer with the same batches and the same state as `DequeBuffer`.

    The newest records wait in an array until they fill a block, and are sampled from there.
    """

    def _make_container(self) -> None:
        if _TFUniformReplayBuffer is None:
            _log.info("TF-Agents is not installed, so buffer=uniform uses a plain ring.")
        store = _TFAgentsStore if _TFUniformReplayBuffer else _NumpyStore
        self._block_rows = rows = min(_BLOCK_ROWS, self.capacity)
        self._storage = store(-(-self.capacity // rows), rows, self._dtype.itemsize)
        self._open_block = np.empty((rows, self._dtype.itemsize), np.uint8)
        self._pushed = 0

    def __len__(self) -> int:
        return min(self._pushed, self.capacity)

    def _push(self, records: Array) -> None:
        rest = as_bytes(records)
        while len(rest):
            start = self._pushed % self._block_rows
            rows, rest = np.split(rest, [self._block_rows - start])
            self._open_block[start : start + len(rows)] = rows
            self._pushed += len(rows)
            if start + len(rows) == self._block_rows:
                self._storage.add(self._open_block)

    def _read(self, positions: Array) -> Array:
        serials = self._pushed - len(self) + positions
        rows = self._storage.read(serials)
        waiting = serials >= self._pushed - self._pushed % self._block_rows
        rows[waiting] = self._open_block[serials[waiting] % self._block_rows]
        return from_bytes(rows, self._dtype)

    def _empty(self) -> None:
        self._storage.clear()
        self._pushed = 0
