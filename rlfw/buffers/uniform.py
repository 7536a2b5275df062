"""A uniform replay buffer on TF-Agents' `TFUniformReplayBuffer`."""

import logging
from typing import Any

import numpy as np
import tensorflow as tf

from rlfw.buffers.base import SampledBuffer
from rlfw.buffers.records import as_bytes, from_bytes
from rlfw.core.tf_agents_import import importing_tf_agents
from rlfw.core.types import Array

_log = logging.getLogger(__name__)

# A call into TensorFlow costs as much for one record as for hundreds, so writes go along with
# the next read, unless this many are waiting.
_WRITE_ROWS = 1024


def _import_tf_agents_buffer() -> Any:
    """The class, or None where TF-Agents is not installed."""
    try:
        with importing_tf_agents():
            from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer
    except ModuleNotFoundError as error:
        if error.name != "tf_agents":
            raise
        return None
    return TFUniformReplayBuffer


_TFUniformReplayBuffer = _import_tf_agents_buffer()


class _TFAgentsRing:
    """A `TFUniformReplayBuffer` with one writer, whose tables are used in bulk.

    Its `add_batch` takes one row per writer, and its `get_next` draws from an op whose state no
    checkpoint holds. So rows are written and read by id here, keeping its own counters true.
    """

    def __init__(self, capacity: int, record_bytes: int) -> None:
        spec = tf.TensorSpec([record_bytes], tf.uint8, "record")
        buffer = _TFUniformReplayBuffer(spec, batch_size=1, max_length=capacity, device="CPU:0")
        self.buffer = buffer

        def exchange(ids: tf.Tensor, rows: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
            buffer._data_table.write(ids % capacity, rows)
            buffer._id_table.write(ids % capacity, ids)
            buffer._last_id.assign(tf.maximum(buffer._last_id, tf.reduce_max(ids)))
            return buffer._data_table.read(wanted % capacity)

        ids, rows = tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, record_bytes], tf.uint8)
        with tf.device("CPU:0"):
            traced = tf.function(exchange, autograph=False)
            eager = tf.config.functions_run_eagerly()
            self._exchange = exchange if eager else traced.get_concrete_function(ids, rows, ids)

    def exchange(self, ids: Array, rows: Array, wanted: Array) -> Array:
        """Writes `rows` as `ids`, and then reads the rows `wanted`."""
        with tf.device("CPU:0"):
            found: Array = self._exchange(*map(tf.constant, (ids, rows, wanted))).numpy()
        return found

    def clear(self) -> None:
        self.buffer._last_id.assign(-1)


class _PlainRing:
    """The same ring in NumPy, for where TF-Agents cannot be installed."""

    def __init__(self, capacity: int, record_bytes: int) -> None:
        self._rows = np.empty((capacity, record_bytes), np.uint8)

    def exchange(self, ids: Array, rows: Array, wanted: Array) -> Array:
        self._rows[ids % len(self._rows)] = rows
        return np.take(self._rows, wanted % len(self._rows), axis=0)

    def clear(self) -> None:
        """It keeps no count of its own."""


class UniformBuffer(SampledBuffer):
    """Gives the same batches, and has the same state, as `DequeBuffer`."""

    def _make_container(self) -> None:
        if _TFUniformReplayBuffer is None:
            _log.info("TF-Agents is not installed, so buffer=uniform uses a plain ring.")
        ring = _TFAgentsRing if _TFUniformReplayBuffer else _PlainRing
        self._ring = ring(self.capacity, self._dtype.itemsize)
        self._unwritten: list[Array] = []
        self._pushed = self._written = 0

    def __len__(self) -> int:
        return min(self._pushed, self.capacity)

    def _push(self, records: Array) -> None:
        self._unwritten.append(as_bytes(records))
        self._pushed += len(records)
        if self._pushed - self._written >= _WRITE_ROWS:
            self._read(np.empty(0, np.int64))

    def _read(self, positions: Array) -> Array:
        none = np.empty((0, self._dtype.itemsize), np.uint8)
        rows = np.concatenate([none, *self._unwritten])[-self.capacity :]
        ids = np.arange(self._pushed - len(rows), self._pushed)
        found = self._ring.exchange(ids, rows, self._pushed - len(self) + positions)
        self._unwritten, self._written = [], self._pushed
        return from_bytes(found, self._dtype)

    def _empty(self) -> None:
        self._ring.clear()
        self._unwritten = []
        self._pushed = self._written = 0
