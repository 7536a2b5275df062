"""A replay buffer in one NumPy array, for others to build on."""

import numpy as np

from rlfw.buffers.base import SampledBuffer
from rlfw.core.errors import TrainingError
from rlfw.core.types import Array


class RingBuffer(SampledBuffer):
    """A whole buffer, with n-step returns and frame storage. Override `choose` to sample anew."""

    def choose(self, count: int, rng: np.random.Generator) -> Array:
        """The positions of a sample: 0 is the oldest transition and `len(self) - 1` the newest."""
        return rng.integers(len(self), size=count)

    def _make_container(self) -> None:
        self._ring = np.empty(self.capacity, self._dtype)
        self._size = self._next_serial = 0

    def __len__(self) -> int:
        return self._size

    def _serials(self, positions: Array) -> Array:
        return positions + (self._next_serial - self._size)

    def _slots(self, positions: Array) -> Array:
        return self._serials(positions) % self.capacity

    def _push(self, records: Array) -> None:
        self._ring[self._slots(self._size + np.arange(len(records)))] = records
        self._size = min(self._size + len(records), self.capacity)
        self._next_serial += len(records)

    def _read(self, positions: Array) -> Array:
        return np.take(self._ring, self._slots(positions))

    def _draw(self, count: int) -> tuple[Array, Array]:
        positions = np.asarray(self.choose(count, self._rng))
        whole = positions.dtype.kind in "iu" and positions.shape == (count,)
        if not (whole and positions.min() >= 0 and positions.max() < len(self)):
            raise TrainingError(
                f"{type(self).__name__}.choose must give {count} whole numbers from 0 to "
                f"{len(self) - 1}, but gave {np.array2string(positions, threshold=8)}."
            )
        return positions, self._read(positions.astype(np.int64))

    def _empty(self) -> None:
        self._size = 0
