"""A uniform replay buffer in plain Python, for stepping through in a debugger."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rlfw.buffers.base import SampledBuffer
from rlfw.core.types import Array


class DequeBuffer(SampledBuffer):
    """A uniform buffer whose records are bytes in a deque. At a breakpoint, use `peek`."""

    def _make_container(self) -> None:
        self._deque: deque[bytes] = deque(maxlen=self.capacity)

    def __len__(self) -> int:
        return len(self._deque)

    def _push(self, records: Array) -> None:
        for record in records:
            self._deque.append(record.tobytes())

    def _read(self, positions: Array) -> Array:
        return self._parse(self._deque[position] for position in positions.tolist())

    def _pages(self, sizes: Sequence[int]) -> Iterator[Array]:
        # Walking is quicker than indexing, which starts from an end each time.
        records = iter(self._deque)
        return (self._parse(itertools.islice(records, size)) for size in sizes)

    def _empty(self) -> None:
        self._deque.clear()

    def _parse(self, items: Iterable[bytes]) -> Array:
        return np.frombuffer(b"".join(items), self._dtype)
