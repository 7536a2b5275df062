"""Proportional prioritized replay (Schaul et al. 2016)."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from rlfw.buffers.ring import RingBuffer
from rlfw.buffers.settings import PrioritizedSettings
from rlfw.buffers.sum_tree import SumTree
from rlfw.core.specs import ArraySpec
from rlfw.core.types import Array, Batch

_LEAST_PRIORITY = 1e-6  # So that every row can be drawn again.


class PrioritizedBuffer(RingBuffer):
    """Samples in proportion to priority ** `exponent`. A new row gets the largest so far."""

    _sampled_specs: ClassVar = {"weight": ArraySpec(()), "serial": ArraySpec((), "int64")}

    settings: PrioritizedSettings

    def _make_container(self) -> None:
        super()._make_container()
        self._tree = SumTree(self.capacity)
        self._largest = 1.0
        self.earlier_rows = 0

    def _push(self, records: Array) -> None:
        self._tree.set(self._slots(self._size + np.arange(len(records))), self._largest)
        super()._push(records)

    def choose(self, count: int, rng: np.random.Generator) -> Array:
        # Not stratified, since a sample is cut into several minibatches.
        oldest = self._next_serial - self._size
        positions: Array = (self._tree.find(rng.random(count)) - oldest) % self.capacity
        return positions

    def _sampled(self, positions: Array, batch: Batch) -> Batch:
        start, steps = self.settings.importance_start, self.settings.importance_steps
        importance = start + (1 - start) * min(1, (self.earlier_rows + self._added) / steps)
        masses = self._tree.get(self._slots(positions))
        weight = ((masses.min() / masses) ** importance).astype(np.float32)
        return dataclasses.replace(batch, weight=weight, serial=self._serials(positions))

    def prioritize(self, serial: Array, priorities: Array) -> None:
        """Sets the priorities of rows that are still stored, skipping any that is not finite."""
        with self._lock:
            kept = (serial >= self._next_serial - self._size) & np.isfinite(priorities)
            sizes = np.abs(priorities[kept], dtype=np.float64).clip(min=_LEAST_PRIORITY)
            masses = sizes**self.settings.exponent
            self._tree.set(serial[kept] % self.capacity, masses)
            self._largest = float(masses.max(initial=self._largest))

    def _empty(self) -> None:
        self._tree.clear()
        super()._empty()

    def iter_state(self) -> Iterator[tuple[str, Any]]:
        with self._lock:
            yield from super().iter_state()
            yield "priorities/masses", self._tree.get(self._slots(np.arange(self._size)))
            yield "priorities/largest", self._largest
            yield "priorities/earlier_rows", self.earlier_rows
            yield "priorities/first_serial", self._next_serial - self._size

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restores a snapshot. From another kind of buffer, all rows get the same priority."""
        with self._lock:
            self._next_serial = state.get("priorities/first_serial", 0)
            self._largest = state.get("priorities/largest", 1.0)
            self.earlier_rows = state.get("priorities/earlier_rows", 0)
            super().set_state(state)
            masses = state.get("priorities/masses", self._largest)
            self._tree.set(self._slots(np.arange(self._size)), masses)
