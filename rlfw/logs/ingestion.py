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
from rlfw.logs.batches import Lesson, Round, Spool, packed, replaced, unpacked
from rlfw.logs.columns import DAY
from rlfw.logs.files import Delivery, stamp
from rlfw.logs.late_rewards import Waiting
from rlfw.logs.reader import LogReader, Piece, turns
from rlfw.logs.schema import Schema
from rlfw.logs.seen_rows import Register, Verdicts
from rlfw.logs.settings import LogFormat
from rlfw.tables.times import Times

_LEAP = 7 * DAY


class Intake:
    """Its clock is the time of the latest decision."""

    def __init__(self, form: LogFormat) -> None:
        self._form = form
        self.times = Times(form.columns)
        self.register = Register(form.columns)
        self.waiting = Waiting(form)
        self.clock: int | None = None
        self._stamps: set[str] = set()
        self.unchanged_files = 0
        self.skipped: Counter[int] = Counter()
        """By day, the rows that were known or excluded. This and the last are not saved."""
        self._trained: Intake | None = None
        self.trained_on = 0
        """Of one that `afresh` gave: how many of its rows the original had learned."""

    @property
    def today(self) -> int | None:
        if self.clock is None or not self.register.dated:
            return self.clock and self.clock // DAY
        return int(self.times.days(np.array([self.clock]))[0])

    def take(self, files: Delivery, schema: Schema, spool: Spool) -> Iterator[Round]:
        """Reads and checks every file at once. The rounds then come as they are asked for."""
        if files.rewards and self._form.rewards.window_hours is None:
            raise UsageError(
                "To join a file of rewards, say how long a decision waits for one, and name the "
                "ids: rewards.window_hours=24 columns.id=NAME."
            )
        if files.until and not self.register.dated:
            raise UsageError(
                "--until needs columns.time. To close all windows: rewards.window_hours=0."
            )
        reader = LogReader(self._form, schema, self.times, spool)
        logs = [pieces for path in self._unread(files.logs) if (pieces := reader.pieces(path))]
        schema.catalogue.note_spellings(reader.spellings)
        unfinished = self.waiting.hear(
            self._unread(files.rewards), self.times, self.today or 0, spool
        )
        self._stamps -= {*map(stamp, (*reader.unfinished, *unfinished))}
        pa.default_memory_pool().release_unused()  # Before training needs as much again.
        until = self.times.parse(files.until, "--until") if files.until else None
        return self._rounds(logs, until, spool)

    def _unread(self, paths: Iterable[Path]) -> list[Path]:
        stamps = {stamp(path): path for path in paths}
        unread = [path for mark, path in stamps.items() if mark not in self._stamps]
        self.unchanged_files += len(stamps) - len(unread)
        self._stamps.update(stamps)
        return unread

    def _rounds(self, logs: list[list[Piece]], until: int | None, spool: Spool) -> Iterator[Round]:
        for pieces in _in_turn(logs) if self.register.dated else logs:
            day, verdicts = self.register.admit(pieces, spool)
            lessons = []
            for piece, own in zip(pieces, verdicts, strict=True):
                lessons += self._arrive(day, piece, own, spool)
            if lessons:
                yield Round(self.today or 0, lessons)
        if lessons := self._closed(spool, until):
            yield Round(self.today or 0, lessons)
        self.waiting.tidy(self.register, self.clock)

    def _arrive(self, day: int, piece: Piece, rows: Verdicts, spool: Spool) -> list[Lesson]:
        self.skipped.update({day: int(np.sum(~rows.new))})
        batches, last = _cut(piece, rows.keys, rows.new), piece.last
        if not self.register.dated:
            last = day * DAY
            batches = (replaced(one, time=np.full(len(one), last)) for one in batches)
        if rows.new.any():
            if self._trained:
                learned = self._trained.register.knows(piece) & rows.new
                self.trained_on += int(
                    np.sum(learned & ~np.isin(rows.keys, self._trained.waiting.keys()))
                )
            self._check_leap(piece)
            self.clock = last if self.clock is None else max(self.clock, last)
        if self._form.rewards.window_hours is None:
            return self._closed(spool) + self._lessons(((day, one) for one in batches), spool)
        for batch in batches:
            self.waiting.hold(day, batch, spool)
        self.waiting.amend(_cut(piece, rows.keys, rows.again), spool)
        return self._closed(spool)

    def _check_leap(self, piece: Piece) -> None:
        """A slip in one date would close every window for months. A simulation makes no leap."""
        if self.clock is not None and piece.first > max(self.clock, time.time() * 1e6) + _LEAP:
            raise UsageError(
                f"{piece.path} has rows of {self.register.name(piece.day)}, which is in the "
                "future and long after all others. Correct their times."
            )

    def _closed(self, spool: Spool, until: int | None = None) -> list[Lesson]:
        if self.clock is None:
            return []
        limit = self.clock if until is None else max(self.clock, until)
        return self._lessons(self.waiting.close(limit, spool), spool)

    def _lessons(self, ready: Iterable[tuple[int, pa.RecordBatch]], spool: Spool) -> list[Lesson]:
        lessons: dict[int, Lesson] = {}
        for day, batch in ready:
            lesson = lessons.setdefault(day, Lesson(day, self.register.name(day)))
            lesson.rows += len(batch)
            lesson.blocks.append(spool.put(packed(batch)))
        return [lessons[day] for day in sorted(lessons)]

    def afresh(self) -> "Intake":
        """One that has taken nothing, but reads dates and numbers days as this does."""
        other = Intake(self._form)
        other.times.order, other.register = self.times.order, self.register.afresh()
        other._trained = self
        return other

    def expire(self, first_day: int, spool: Spool) -> bool:
        """Drops any waiting rows of earlier days, so that they would be new if they came again."""
        old = [held for held in self.waiting.held if held.day < first_day]
        for held in old:
            self.waiting.held.remove(held)
            self.register.ledger.remove(held.day, unpacked(held.block)["key"].to_numpy(), spool)
            self._stamps.clear()
        return bool(old)

    def get_state(self) -> State:
        return {
            "clock": self.clock,
            "dates": self.times.order,
            "stamps": sorted(self._stamps),
            **prefixed("register", self.register.get_state()),
            **prefixed("waiting", self.waiting.get_state()),
        }

    def set_state(self, state: State) -> None:
        """Its arrays come as blocks."""
        self.clock, self._stamps = state["clock"], set(state["stamps"])
        if self.times.order == "auto":
            self.times.order = state["dates"]
        self.register.set_state(section("register", state))
        self.waiting.set_state(section("waiting", state))


def _in_turn(logs: list[list[Piece]]) -> Iterator[list[Piece]]:
    pieces = []
    for file in logs:
        turn = turns({piece.day: piece.rows for piece in file})
        pieces += [((turn[piece.day], piece.day), piece) for piece in file]
    pieces.sort(key=lambda entry: (entry[0], entry[1].first))
    for _, entries in itertools.groupby(pieces, key=lambda entry: entry[0]):
        yield [piece for _, piece in entries]


def _cut(piece: Piece, keys: Array, wanted: Array) -> Iterator[pa.RecordBatch]:
    """The rows `wanted`, with their keys."""
    start = 0
    for batch in map(unpacked, piece.blocks if wanted.any() else ()):
        rows = slice(start, start := start + len(batch))
        if wanted[rows].any():
            batch = replaced(batch, key=keys[rows])
            yield batch if wanted[rows].all() else batch.filter(wanted[rows])
