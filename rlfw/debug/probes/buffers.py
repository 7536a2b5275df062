"""Puts a probe on a buffer of rlfw's kind, by standing in for its methods."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from rlfw.buffers.records import column_specs, columns_of, completed_columns
from rlfw.core.errors import MisfitError
from rlfw.core.extensions import Transparent
from rlfw.core.protocols import Buffer
from rlfw.core.specs import ArraySpec, Demand, EnvSpec
from rlfw.core.types import Array, Batch, Transitions
from rlfw.debug.probes.probe import Probe, Request

_CLEARED_AT_ONCE = 1024  # Rows, since a whole buffer's frame stacks would not fit in memory.


def fields_of(env: EnvSpec, demand: Demand) -> dict[str, ArraySpec]:
    return _renamed(column_specs(env, demand))


def check_places(places: Collection[str], buffer: Buffer) -> None:
    if "evict" in places and not isinstance(buffer, Transparent):
        raise MisfitError(
            f"{type(buffer).__name__} does not show what it evicts, since it lacks on_evict, peek "
            "or sample_age. Probe it at add, sample or clear."
        )


class BufferTap:
    """Replaces a buffer's methods with probed ones. `steps` gives a run's steps so far."""

    def __init__(
        self,
        buffer: Buffer,
        env: EnvSpec,
        demand: Demand,
        request: Request,
        steps: Callable[[], int | None] = lambda: None,
    ) -> None:
        check_places(request.places, buffer)
        self.probe = Probe(request, fields_of(env, demand), buffer, sized=True)
        self._buffer, self._steps = buffer, steps
        self._specs, self._discount = column_specs(env, demand), np.float32(demand.discount)
        self._evicted: list[Batch] = []
        self._inner: dict[str, Any] = {}
        for method in (self.add, self.sample, self.drain, self.clear):
            if inner := getattr(buffer, method.__name__, None):
                self._inner[method.__name__] = inner
                setattr(buffer, method.__name__, method)
        if "evict" in request.places and isinstance(buffer, Transparent):
            self._inner["on_evict"], buffer.on_evict = buffer.on_evict, self._on_evict

    def add(self, transitions: Transitions) -> None:
        columns, before = completed_columns(transitions, self._specs), self._steps()
        columns["discount"] = self._discount * ~columns["terminated"]
        steps = None if before is None else before + 1 + np.arange(len(transitions))
        self.probe.check("add", _renamed(columns), len(self._buffer), steps)
        self._inner["add"](transitions)
        # Not from inside `add`, where a debugger would find the buffer locked and half changed.
        while self._evicted:
            self._check("evict", self._evicted.pop(0), len(self._buffer), len(transitions))

    def _on_evict(self, batch: Batch) -> None:
        self._evicted.append(batch)
        if earlier := self._inner["on_evict"]:
            earlier(batch)

    def sample(self, batch_size: int) -> Batch:
        size = len(self._buffer)
        return self._check("sample", self._inner["sample"](batch_size), size)

    def drain(self) -> Batch:
        size = len(self._buffer)
        return self._check("clear", self._check("sample", self._inner["drain"](), size), size)

    def clear(self) -> None:
        size = len(self._buffer)
        if "clear" in self.probe.places and isinstance(self._buffer, Transparent):
            for start in range(0, size, _CLEARED_AT_ONCE):
                positions = range(size)[start : start + _CLEARED_AT_ONCE]
                self._check("clear", self._buffer.peek(*positions), size)
        self._inner["clear"]()

    def _check(self, place: str, batch: Batch, size: int, added: int = 0) -> Batch:
        if place in self.probe.places:
            steps = self._steps()
            rows: dict[str, Array] = _renamed(columns_of(batch))
            self.probe.check(place, rows, size, None if steps is None else steps + added)
        return batch


def _renamed(columns: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("/", "_"): column for name, column in columns.items()}
