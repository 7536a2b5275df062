"""Turns logs and rewards into training batches, taking each row once."""

import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from rlfw.core.errors import UsageError
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array
from rlfw.logs.batches import RowFilter, ScratchFile, TrainingBatch, deserialized, replaced
from rlfw.logs.columns import DAY
from rlfw.logs.files import LogFiles, file_signature
from rlfw.logs.late_rewards import PendingDecisions
from rlfw.logs.reader import CellReader, DayPartition, LogReader, arrival_days
from rlfw.logs.schema import Schema
from rlfw.logs.seen_rows import RowStatus, SeenRows
from rlfw.logs.settings import LogFormat
from rlfw.tables.times import Times

_LONGEST_JUMP = 7 * DAY


class Ingestor:
    """Reads logs, drops the rows seen before, and holds the rest until their rewards are in."""

    def __init__(self, form: LogFormat, scratch_folder: Path | None = None) -> None:
        self._form, self._scratch = form, ScratchFile(scratch_folder)
        self.times = Times(form.columns)
        self.seen_rows = SeenRows(form.columns, self._scratch)
        self.pending = PendingDecisions(form, self._scratch)
        self.clock: int | None = None
        """The time of the latest decision."""
        self._signatures: set[str] = set()

        # The rest describes one call, and is not saved.
        self.holdout_share = 0.0
        """That of the model which made the logs."""
        self.unit: str | None = None
        self.unchanged_files = 0
        self._pending_in_logs = 0
        self.skipped: Counter[int] = Counter()
        """By day, how many rows were known or excluded."""
        self.trained_on = 0
        """In an evaluation, how many of the rows the model has learned."""
        self._trained: tuple[SeenRows, Array] | None = None
        """In an evaluation, the model's seen rows, and the keys of those that are still pending."""

    @property
    def today(self) -> int | None:
        """The day of the latest decision, or None before the first."""
        if self.clock is None or not self.seen_rows.dated:
            return self.clock and self.clock // DAY
        return int(self.times.days(np.array([self.clock]))[0])

    @property
    def pending_rows(self) -> int:
        """How many rows wait for rewards: in the model, or in the service's log."""
        return self.pending.rows + self._pending_in_logs

    def ingest(
        self, files: LogFiles, schema: Schema, also: Sequence[CellReader] = ()
    ) -> Iterator[tuple[int, list[TrainingBatch]]]:
        """Reads and checks every file now, and returns a lazy iterator of the new rows.

        Each item is the value of `today`, and the batches that have become ready by then.
        """
        if files.rewards and self._form.rewards.window_hours is None:
            raise UsageError(
                "To join a file of rewards, say how long a decision waits for one, and name the "
                "ids: rewards.window_hours=24 columns.id=NAME."
            )
        if files.until and not self.seen_rows.dated:
            raise UsageError(
                "--until needs columns.time. To close all windows: rewards.window_hours=0."
            )
        reader = LogReader(
            self._form, schema, self.times, self._scratch, files.until, also, self.holdout_share
        )
        logs = list(filter(None, map(reader.partitions, self._unread(files.logs))))
        self._pending_in_logs, self.unit = reader.pending, reader.unit
        self.pending.too_late += reader.late_rewards
        schema.arm_index.note_spellings(reader.spellings)
        unfinished = self.pending.add_reward_files(
            self._unread(files.rewards), self.times, self.today or 0
        )
        self._signatures -= {*map(file_signature, (*reader.unfinished, *unfinished))}
        pa.default_memory_pool().release_unused()  # Before training needs as much again.
        until = self.times.parse(files.until, "--until") if files.until else None
        return self._ready_batches(logs, until, joins=bool(files.rewards))

    def _unread(self, paths: Iterable[Path]) -> list[Path]:
        signatures = {file_signature(path): path for path in paths}
        unread = [
            path for signature, path in signatures.items() if signature not in self._signatures
        ]
        self.unchanged_files += len(signatures) - len(unread)
        self._signatures.update(signatures)
        return unread

    def _ready_batches(
        self, logs: list[list[DayPartition]], until: int | None, *, joins: bool
    ) -> Iterator[tuple[int, list[TrainingBatch]]]:
        """If the call `joins` files of rewards, even rows that have their own wait for those."""
        for partitions in _in_arrival_order(logs) if self.seen_rows.dated else logs:
            batches = []
            for _, group in itertools.groupby(partitions, lambda partition: partition.has_ids):
                day, statuses = self.seen_rows.admit(alike := list(group))
                for partition, own in zip(alike, statuses, strict=True):
                    waits = joins or not partition.joined
                    batches += self._add_partition(day, partition, own, waits=waits)
            if batches:
                yield self.today or 0, batches
        if batches := self._closed_batches(until):
            yield self.today or 0, batches
        self.pending.drop_stale_rewards(self.seen_rows, self.clock)

    def _add_partition(
        self, day: int, partition: DayPartition, rows: RowStatus, *, waits: bool
    ) -> list[TrainingBatch]:
        """Takes a partition's new rows, and returns the batches that are ready as a result."""
        self.skipped.update({day: int(np.sum(~rows.new))})
        record_batches, last = _selected_rows(partition, rows.keys, rows.new), partition.last
        if not self.seen_rows.dated:
            last = day * DAY
            record_batches = (replaced(one, time=np.full(len(one), last)) for one in record_batches)
        if rows.new.any():
            if self._trained:
                seen, pending = self._trained
                learned = seen.contains(partition) & ~np.isin(rows.keys, pending)
                self.trained_on += int(np.sum(learned & rows.new))
            self._refuse_time_jump(partition)
            self.clock = last if self.clock is None else max(self.clock, last)
        if self._form.rewards.window_hours is None or not waits:
            return self._closed_batches() + self._batches((day, one) for one in record_batches)
        for records in record_batches:
            self.pending.hold(day, records)
        self.pending.amend(_selected_rows(partition, rows.keys, rows.again))
        return self._closed_batches()

    def _refuse_time_jump(self, partition: DayPartition) -> None:
        """Refuses a mistyped date, which would close every reward window for months.

        Simulated logs may lie in the future, but they do not jump.
        """
        now = time.time() * 1e6
        if self.clock is not None and partition.first > max(self.clock, now) + _LONGEST_JUMP:
            raise UsageError(
                f"{partition.path} has rows of {self.seen_rows.name(partition.day)}, which is in "
                "the future and long after all others. Correct their times."
            )

    def _closed_batches(self, until: int | None = None) -> list[TrainingBatch]:
        if self.clock is None:
            return []
        limit = self.clock if until is None else max(self.clock, until)
        return self._batches(self.pending.close(limit))

    def _batches(self, ready: Iterable[tuple[int, pa.RecordBatch]]) -> list[TrainingBatch]:
        batches: dict[int, TrainingBatch] = {}
        for day, records in ready:
            batch = batches.setdefault(day, TrainingBatch(day, self.seen_rows.name(day)))
            batch.append(records, self._scratch)
        return [batches[day] for day in sorted(batches)]

    def for_evaluation(self) -> "Ingestor":
        """Returns an ingestor that has seen no rows, but reads dates and numbers days alike."""
        other = Ingestor(self._form)
        other.times.order, other.seen_rows = self.times.order, self.seen_rows.for_evaluation()
        other.holdout_share = self.holdout_share
        other._trained = self.seen_rows, self.pending.keys()
        return other

    def drop_pending(self, dropped: RowFilter, *, for_good: bool) -> bool:
        """Forgets some pending rows, and returns whether there were any.

        Unless `for_good`, they count as new if they come again.
        """
        for day, keys in (removed := list(self.pending.drop(dropped))):
            if for_good:
                self.pending.drop_rewards(keys)
            else:
                self.seen_rows.ids.remove(day, keys)
                self._signatures.clear()
        return bool(removed)

    def get_state(self) -> State:
        return {
            "clock": self.clock,
            "dates": self.times.order,
            "stamps": sorted(self._signatures),
            **prefixed("register", self.seen_rows.get_state()),
            **prefixed("waiting", self.pending.get_state()),
        }

    def set_state(self, state: State) -> None:
        """Restores a state whose arrays are blocks that have not been loaded."""
        self.clock, self._signatures = state["clock"], set(state["stamps"])
        if self.times.order == "auto":
            self.times.order = state["dates"]
        self.seen_rows.set_state(section("register", state))
        self.pending.set_state(section("waiting", state))


def _in_arrival_order(logs: list[list[DayPartition]]) -> Iterator[list[DayPartition]]:
    """Groups the files' partitions by day, in the order in which they would have arrived."""
    partitions = []
    for file in logs:
        arrival = arrival_days({partition.day: partition.rows for partition in file})
        partitions += [((arrival[partition.day], partition.day), partition) for partition in file]
    partitions.sort(key=lambda entry: (entry[0], entry[1].first))
    for _, entries in itertools.groupby(partitions, key=lambda entry: entry[0]):
        yield [partition for _, partition in entries]


def _selected_rows(partition: DayPartition, keys: Array, wanted: Array) -> Iterator[pa.RecordBatch]:
    """Loads the rows that the mask `wanted` selects, with their keys filled in."""
    start = 0
    for records in map(deserialized, partition.blocks if wanted.any() else ()):
        rows = slice(start, start + len(records))
        start = rows.stop
        if wanted[rows].any():
            records = replaced(records, key=keys[rows])
            yield records if wanted[rows].all() else records.filter(wanted[rows])
