"""Turns logs and rewards into training batches, taking each row once."""

import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from rlfw.core.errors import UsageError
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array
from rlfw.logs.batches import Round, ScratchFile, TrainingBatch, deserialized, replaced, serialized
from rlfw.logs.columns import DAY
from rlfw.logs.files import LogFiles, file_signature
from rlfw.logs.late_rewards import PendingDecisions
from rlfw.logs.reader import DayPartition, LogReader, arrival_days
from rlfw.logs.schema import Schema
from rlfw.logs.seen_rows import RowStatus, SeenRows
from rlfw.logs.settings import LogFormat
from rlfw.tables.times import Times

_LONGEST_JUMP = 7 * DAY


class Ingestor:
    """Its clock is the time of the latest decision."""

    def __init__(self, form: LogFormat) -> None:
        self._form = form
        self.times = Times(form.columns)
        self.seen_rows = SeenRows(form.columns)
        self.pending = PendingDecisions(form)
        self.clock: int | None = None
        self._signatures: set[str] = set()
        self.unchanged_files = 0
        self.skipped: Counter[int] = Counter()
        """By day, the rows that were known or excluded. This and the last are not saved."""
        self._trained: Ingestor | None = None
        self.trained_on = 0
        """Of one that `for_evaluation` gave: how many of its rows the original had learned."""

    @property
    def today(self) -> int | None:
        if self.clock is None or not self.seen_rows.dated:
            return self.clock and self.clock // DAY
        return int(self.times.days(np.array([self.clock]))[0])

    def ingest(self, files: LogFiles, schema: Schema, scratch: ScratchFile) -> Iterator[Round]:
        """Reads and checks every file at once. The rounds then come as they are asked for."""
        if files.rewards and self._form.rewards.window_hours is None:
            raise UsageError(
                "To join a file of rewards, say how long a decision waits for one, and name the "
                "ids: rewards.window_hours=24 columns.id=NAME."
            )
        if files.until and not self.seen_rows.dated:
            raise UsageError(
                "--until needs columns.time. To close all windows: rewards.window_hours=0."
            )
        reader = LogReader(self._form, schema, self.times, scratch)
        logs = [
            partitions
            for path in self._unread(files.logs)
            if (partitions := reader.partitions(path))
        ]
        schema.arm_index.note_spellings(reader.spellings)
        unfinished = self.pending.add_reward_files(
            self._unread(files.rewards), self.times, self.today or 0, scratch
        )
        self._signatures -= {*map(file_signature, (*reader.unfinished, *unfinished))}
        pa.default_memory_pool().release_unused()  # Before training needs as much again.
        until = self.times.parse(files.until, "--until") if files.until else None
        return self._rounds(logs, until, scratch)

    def _unread(self, paths: Iterable[Path]) -> list[Path]:
        signatures = {file_signature(path): path for path in paths}
        unread = [path for mark, path in signatures.items() if mark not in self._signatures]
        self.unchanged_files += len(signatures) - len(unread)
        self._signatures.update(signatures)
        return unread

    def _rounds(
        self, logs: list[list[DayPartition]], until: int | None, scratch: ScratchFile
    ) -> Iterator[Round]:
        for partitions in _in_arrival_order(logs) if self.seen_rows.dated else logs:
            day, statuses = self.seen_rows.admit(partitions, scratch)
            batches = []
            for partition, own in zip(partitions, statuses, strict=True):
                batches += self._add_partition(day, partition, own, scratch)
            if batches:
                yield Round(self.today or 0, batches)
        if batches := self._closed_batches(scratch, until):
            yield Round(self.today or 0, batches)
        self.pending.drop_stale_rewards(self.seen_rows, self.clock)

    def _add_partition(
        self, day: int, partition: DayPartition, rows: RowStatus, scratch: ScratchFile
    ) -> list[TrainingBatch]:
        self.skipped.update({day: int(np.sum(~rows.new))})
        record_batches, last = _selected_rows(partition, rows.keys, rows.new), partition.last
        if not self.seen_rows.dated:
            last = day * DAY
            record_batches = (replaced(one, time=np.full(len(one), last)) for one in record_batches)
        if rows.new.any():
            if self._trained:
                learned = self._trained.seen_rows.contains(partition) & rows.new
                self.trained_on += int(
                    np.sum(learned & ~np.isin(rows.keys, self._trained.pending.keys()))
                )
            self._refuse_time_jump(partition)
            self.clock = last if self.clock is None else max(self.clock, last)
        if self._form.rewards.window_hours is None:
            return self._closed_batches(scratch) + self._batches(
                ((day, one) for one in record_batches), scratch
            )
        for records in record_batches:
            self.pending.hold(day, records, scratch)
        self.pending.amend(_selected_rows(partition, rows.keys, rows.again), scratch)
        return self._closed_batches(scratch)

    def _refuse_time_jump(self, partition: DayPartition) -> None:
        """A slip in one date would close every window for months. A simulation makes no leap."""
        if (
            self.clock is not None
            and partition.first > max(self.clock, time.time() * 1e6) + _LONGEST_JUMP
        ):
            raise UsageError(
                f"{partition.path} has rows of {self.seen_rows.name(partition.day)}, which is in "
                "the future and long after all others. Correct their times."
            )

    def _closed_batches(
        self, scratch: ScratchFile, until: int | None = None
    ) -> list[TrainingBatch]:
        if self.clock is None:
            return []
        limit = self.clock if until is None else max(self.clock, until)
        return self._batches(self.pending.close(limit, scratch), scratch)

    def _batches(
        self, ready: Iterable[tuple[int, pa.RecordBatch]], scratch: ScratchFile
    ) -> list[TrainingBatch]:
        batches: dict[int, TrainingBatch] = {}
        for day, records in ready:
            batch = batches.setdefault(day, TrainingBatch(day, self.seen_rows.name(day)))
            batch.rows += len(records)
            batch.blocks.append(scratch.put(serialized(records)))
        return [batches[day] for day in sorted(batches)]

    def for_evaluation(self) -> "Ingestor":
        """One that has taken nothing, but reads dates and numbers days as this does."""
        other = Ingestor(self._form)
        other.times.order, other.seen_rows = self.times.order, self.seen_rows.for_evaluation()
        other._trained = self
        return other

    def expire(self, first_day: int, scratch: ScratchFile) -> bool:
        """Drops any waiting rows of earlier days, so that they would be new if they came again."""
        old = [held for held in self.pending.held if held.day < first_day]
        for held in old:
            self.pending.held.remove(held)
            self.seen_rows.ids.remove(held.day, deserialized(held.block)["key"].to_numpy(), scratch)
            self._signatures.clear()
        return bool(old)

    def get_state(self) -> State:
        return {
            "clock": self.clock,
            "dates": self.times.order,
            "stamps": sorted(self._signatures),
            **prefixed("register", self.seen_rows.get_state()),
            **prefixed("waiting", self.pending.get_state()),
        }

    def set_state(self, state: State) -> None:
        """Its arrays come as blocks."""
        self.clock, self._signatures = state["clock"], set(state["stamps"])
        if self.times.order == "auto":
            self.times.order = state["dates"]
        self.seen_rows.set_state(section("register", state))
        self.pending.set_state(section("waiting", state))


def _in_arrival_order(logs: list[list[DayPartition]]) -> Iterator[list[DayPartition]]:
    partitions = []
    for file in logs:
        arrival = arrival_days({partition.day: partition.rows for partition in file})
        partitions += [((arrival[partition.day], partition.day), partition) for partition in file]
    partitions.sort(key=lambda entry: (entry[0], entry[1].first))
    for _, entries in itertools.groupby(partitions, key=lambda entry: entry[0]):
        yield [partition for _, partition in entries]


def _selected_rows(partition: DayPartition, keys: Array, wanted: Array) -> Iterator[pa.RecordBatch]:
    """The rows `wanted`, with their keys."""
    start = 0
    for records in map(deserialized, partition.blocks if wanted.any() else ()):
        rows = slice(start, start := start + len(records))
        if wanted[rows].any():
            records = replaced(records, key=keys[rows])
            yield records if wanted[rows].all() else records.filter(wanted[rows])
