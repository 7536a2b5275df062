"""Proportional prioritized replay (Schaul et al. 2016)."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from rlfw.buffers.base import SampledBuffer
from rlfw.buffers.settings import PrioritizedSettings
from rlfw.buffers.sum_tree import SumTree
from rlfw.core.specs import ArraySpec, Demand, EnvSpec
from rlfw.core.types import Array, Batch

_LEAST_PRIORITY = 1e-6  # So that every row can be drawn again.


class PrioritizedBuffer(SampledBuffer):
    """A row's mass is its priority to the power `exponent`. A new one gets the largest so far."""

    _sampled_specs: ClassVar = {"weight": ArraySpec(()), "serial": ArraySpec((), "int64")}

    def __init__(
        self, settings: PrioritizedSettings, env: EnvSpec, demand: Demand, seed: int
    ) -> None:
        self._settings = settings
        super().__init__(settings, env, demand, seed)

    def _make_container(self) -> None:
        self._ring = np.empty(self.capacity, self._dtype)
        self._tree = SumTree(self.capacity)
        self._size = self._next_serial = 0
        self._largest = 1.0

    def __len__(self) -> int:
        return self._size

    def _serials(self, positions: Array) -> Array:
        return positions + (self._next_serial - self._size)

    def _slots(self, positions: Array) -> Array:
        return self._serials(positions) % self.capacity

    def _push(self, records: Array) -> None:
        slots = self._slots(self._size + np.arange(len(records)))
        self._ring[slots] = records
        self._tree.set(slots, self._largest)
        self._size = min(self._size + len(records), self.capacity)
        self._next_serial += len(records)

    def _read(self, positions: Array) -> Array:
        return np.take(self._ring, self._slots(positions))

    def _draw(self, count: int) -> tuple[Array, Array]:
        # Not stratified, since a sample is cut into several minibatches.
        slots = self._tree.find(self._rng.random(count))
        return (slots - self._next_serial + self._size) % self.capacity, self._ring[slots]

    def _sampled(self, positions: Array, batch: Batch) -> Batch:
        start, steps = self._settings.importance_start, self._settings.importance_steps
        importance = start + (1 - start) * min(1, self._added / steps)
        masses = self._tree.get(self._slots(positions))
        weight = ((masses.min() / masses) ** importance).astype(np.float32)
        return dataclasses.replace(batch, weight=weight, serial=self._serials(positions))

    def prioritize(self, serial: Array, priorities: Array) -> None:
        """One that is not finite is passed over too, and leaves the run to report its loss."""
        with self._lock:
            kept = (serial >= self._next_serial - self._size) & np.isfinite(priorities)
            sizes = np.abs(priorities[kept], dtype=np.float64).clip(min=_LEAST_PRIORITY)
            masses = sizes**self._settings.exponent
            self._tree.set(serial[kept] % self.capacity, masses)
            self._largest = float(masses.max(initial=self._largest))

    def _empty(self) -> None:
        self._tree.clear()
        self._size = 0

    def iter_state(self) -> Iterator[tuple[str, Any]]:
        with self._lock:
            yield from super().iter_state()
            yield "priorities/masses", self._tree.get(self._slots(np.arange(self._size)))
            yield "priorities/largest", self._largest
            yield "priorities/first_serial", self._next_serial - self._size

    def set_state(self, state: Mapping[str, Any]) -> None:
        """From another buffer's state, all rows get the same priority."""
        with self._lock:
            self._next_serial = state.get("priorities/first_serial", 0)
            self._largest = state.get("priorities/largest", 1.0)
            super().set_state(state)
            masses = state.get("priorities/masses", self._largest)
            self._tree.set(self._slots(np.arange(self._size)), masses)
