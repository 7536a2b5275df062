"""A buffer on `tf.queue.FIFOQueue`: oldest first, and each transition once."""

from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from rlfw.buffers.base import RecordBuffer
from rlfw.buffers.records import as_bytes, from_bytes
from rlfw.core.types import Array


class FifoBuffer(RecordBuffer):
    """A queue whose `sample` removes what it returns, and returns fewer rows if it runs out.

    The queue would block when full or empty, so its size is tracked here and it is never asked to.
    """

    sample_removes = True

    def _make_container(self) -> None:
        self._size = 0
        self._front = np.empty(0, self._dtype)
        with tf.device("CPU:0"):
            # Unbounded, because the op's own capacity is an int32.
            self._queue = tf.queue.FIFOQueue(-1, [tf.uint8], shapes=[[self._dtype.itemsize]])

    def __len__(self) -> int:
        return self._size

    def _push(self, records: Array) -> None:
        self._pop(self._size + len(records) - self.capacity)
        with tf.device("CPU:0"):
            self._queue.enqueue_many([as_bytes(records)])
        self._size += len(records)

    def _pop(self, count: int) -> Array:
        if count <= 0:
            return np.empty(0, self._dtype)
        self._bring_out(count)
        records, self._front = self._front[:count], self._front[count:]
        self._size -= count
        return records

    def _bring_out(self, count: int) -> None:
        """Moves the oldest `count` records to `_front`, since a queue cannot be read in place."""
        if count > len(self._front):
            with tf.device("CPU:0"):
                rows = self._queue.dequeue_many(count - len(self._front))
            self._front = np.concatenate([self._front, from_bytes(rows.numpy(), self._dtype)])

    def _draw(self, count: int) -> tuple[Array, Array]:
        records = self._pop(min(count, self._size))
        return np.arange(len(records)), records

    def _read(self, positions: Array) -> Array:
        self._bring_out(int(positions.max(initial=-1)) + 1)
        return np.take(self._front, positions)

    def _pages(self, sizes: Sequence[int]) -> Iterator[Array]:
        """Yields pages by popping and pushing each. The queue rotates fully if the reader stops."""
        turns = map(self._turn, sizes)
        try:
            yield from turns
        finally:
            for _ in turns:
                pass

    def _turn(self, count: int) -> Array:
        records = self._pop(count)
        if len(records):
            self._push(records)
        return records

    def _empty(self) -> None:
        self._pop(self._size)
