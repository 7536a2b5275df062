"""The base class of the built-in buffers. Each subclass adds only its container."""

from __future__ import annotations

import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rlfw.buffers.frames import StackIndex
from rlfw.buffers.n_step import NStepWindows
from rlfw.buffers.records import (
    batch_of,
    column_specs,
    columns_of,
    completed_columns,
    record_dtype,
    stack_columns,
)
from rlfw.buffers.settings import RecordBufferSettings
from rlfw.core.errors import ItemError
from rlfw.core.seeding import generator
from rlfw.core.specs import ArraySpec, Demand, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Batch, Transitions

if TYPE_CHECKING:
    import tensorflow as tf

_PAGE_BYTES = 2**20


class _EmptyError(IndexError):
    pass


class RecordBuffer(ABC):
    """Turns transitions into small records for a container, and records back into batches."""

    sample_removes = False
    _sampled_specs: ClassVar[dict[str, ArraySpec]] = {}
    """The columns that a sample has beside the stored ones."""

    def __init__(
        self, settings: RecordBufferSettings, env: EnvSpec, demand: Demand, seed: int
    ) -> None:
        self.capacity = settings.capacity
        self.dropped = 0
        self.sample_age = 0.0
        self.on_evict: Callable[[Batch], None] | None = None
        self.settings, self.env, self.demand = settings, env, demand
        self._specs = column_specs(env, demand)
        self._dtype: np.dtype[Any] = record_dtype(env, demand)
        self._windows = NStepWindows(self._dtype, demand.n_step, demand.discount)
        self._stacks = {
            name: StackIndex(spec, compress=settings.compress)
            for name, spec in env.frame_arrays.items()
        }
        self._rng = generator(seed, "sampling")
        self._added = 0
        # A prefetching dataset samples from a thread of its own.
        self._lock = threading.RLock()
        self._make_container()

    @abstractmethod
    def _make_container(self) -> None: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _push(self, records: Array) -> None:
        """Appends at most `capacity` records, dropping the oldest to make room."""

    @abstractmethod
    def _draw(self, count: int) -> tuple[Array, Array]:
        """The positions and the records of one sample."""

    @abstractmethod
    def _read(self, positions: Array) -> Array:
        """The records at `positions`, where 0 is the oldest."""

    @abstractmethod
    def _pages(self, sizes: Sequence[int]) -> Iterator[Array]:
        """Yields all records, oldest first, in pages of `sizes`, without removing them."""

    @abstractmethod
    def _empty(self) -> None: ...

    @property
    def frame_bytes(self) -> int:
        """The size of the frames that are held."""
        return sum(index.store.nbytes for index in self._stacks.values())

    def add(self, transitions: Transitions) -> None:
        """Takes one step of each env. With `n_step` above 1, it shows once its window closes."""
        with self._lock:
            self._store(self._windows.push(self._encode(transitions)))

    def cut_episodes(self) -> None:
        """Closes the open n-step windows as truncated."""
        with self._lock:
            self._store(self._windows.cut())

    def _store(self, records: Array) -> None:
        surplus = max(0, len(self) + len(records) - self.capacity)
        if surplus and self.on_evict:
            held = self._read(np.arange(min(surplus, len(self))))
            self.on_evict(self._decode(np.concatenate([held, records[: surplus - len(held)]])))
        self.dropped += surplus
        self._added += len(records)
        if len(records):
            self._push(records[-self.capacity :])
        for name, index in self._stacks.items():
            index.mark(self._added, self._windows.open[f"observation{name}"])
        self._release_frames()

    def sample(self, batch_size: int) -> Batch:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, but is {batch_size}.")
        with self._lock:
            if not len(self):
                raise _EmptyError("The buffer is empty. Add transitions before sampling.")
            newest = len(self) - 1
            positions, records = self._draw(batch_size)
            self.sample_age = newest - float(positions.mean())
            return self._sampled(positions, self._decode(records))

    def _sampled(self, positions: Array, batch: Batch) -> Batch:
        """Adds the columns of `_sampled_specs`."""
        return batch

    def peek(self, *positions: int) -> Batch:
        """The transitions at `positions` (0 is the oldest, -1 the newest), changing nothing."""
        with self._lock:
            return self._decode(self._read(np.array([range(len(self))[p] for p in positions], int)))

    def drain(self) -> Batch:
        """Removes and returns every transition. Open n-step windows come with a later drain."""
        with self._lock:
            (records,) = self._pages([len(self)])
            batch = self._decode(records)
            self.sample_age = max(0, len(records) - 1) / 2
            self._empty()
            self._release_frames()
            return batch

    def clear(self) -> None:
        """Removes every transition, and the open n-step windows too."""
        with self._lock:
            self._windows.clear()
            self._empty()
            self._release_frames()

    def as_dataset(self, batch_size: int) -> tf.data.Dataset:
        """Returns a dataset of samples, which is endless unless sampling empties the buffer."""
        import tensorflow as tf  # The deque buffer works without it.

        def batches() -> Iterator[dict[str, Array]]:
            while True:
                try:
                    batch = self.sample(batch_size)
                except _EmptyError:
                    return
                yield columns_of(batch)

        rows = None if self.sample_removes else batch_size
        signature = {
            name: tf.TensorSpec((rows, *spec.shape), spec.dtype)
            for name, spec in (self._specs | self._sampled_specs).items()
        }
        return tf.data.Dataset.from_generator(batches, output_signature=signature)

    def _encode(self, transitions: Transitions) -> Array:
        columns, rows = completed_columns(transitions, self._specs), len(transitions)
        if self.env.sequential and rows != self.env.num_envs:
            raise ItemError(f"add takes a row for each of {self.env.num_envs} envs, not {rows}.")
        for name, index in self._stacks.items():
            pair = stack_columns(name)
            columns.update(zip(pair, index.number(*(columns[one] for one in pair)), strict=True))
        records = np.empty(rows, self._dtype)
        for name, column in columns.items():
            records[name] = column
        return records

    def _decode(self, records: Array) -> Batch:
        columns = {name: records[name].copy() for name in self._specs}
        for name, index in self._stacks.items():
            # In one call, so that the frames which the two stacks share are decompressed once.
            pair = stack_columns(name)
            stacks = index.store.stacks(np.concatenate([columns[one] for one in pair]))
            columns.update(zip(pair, np.split(stacks, 2), strict=True))
        return batch_of(columns)

    def _release_frames(self) -> None:
        for index in self._stacks.values():
            index.release(self._added - len(self))

    def get_state(self) -> State:
        """Returns a snapshot in one format for all containers, so any buffer can restore it."""
        return dict(self.iter_state())

    def iter_state(self) -> Iterator[tuple[str, Any]]:
        """Yields the state's entries. Pages of records end at fixed numbers, so never change."""
        with self._lock:
            first, rows = self._added - len(self), max(1, _PAGE_BYTES // self._dtype.itemsize)
            starts = [first, *range((first // rows + 1) * rows, self._added, rows)]
            yield from {
                "pages": starts,
                "added": self._added,
                "dropped": self.dropped,
                "rng": self._rng.bit_generator.state,
                **prefixed("windows", self._windows.get_state()),
            }.items()
            for name, index in self._stacks.items():
                yield from prefixed(f"frames{name}", index.get_state()).items()
            pages = self._pages(np.diff([*starts, self._added]).tolist())
            for start, page in zip(starts, pages, strict=True):
                yield f"records/{start}", page

    def set_state(self, state: Mapping[str, Any]) -> None:
        count, dtype = state["added"] - state["pages"][0], state["windows/open"].dtype
        if dtype != self._dtype or count > self.capacity:
            raise ValueError(
                f"The state has {count} records of {dtype}, "
                f"but this buffer holds {self.capacity} of {self._dtype}."
            )
        with self._lock:
            self._empty()
            for start in state["pages"] if count else ():
                self._push(state[f"records/{start}"])
            self._added, self.dropped = state["added"], state["dropped"]
            self._rng.bit_generator.state = state["rng"]
            self._windows.set_state(section("windows", state))
            for name, index in self._stacks.items():
                index.set_state(section(f"frames{name}", state))


class SampledBuffer(RecordBuffer):
    """Samples uniformly, with replacement. One seed gives the same batches in any container."""

    def _draw(self, count: int) -> tuple[Array, Array]:
        positions = self._rng.integers(len(self), size=count)
        return positions, self._read(positions)

    def _pages(self, sizes: Sequence[int]) -> Iterator[Array]:
        for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0)):
            yield self._read(np.arange(start, end))
