"""Reads rewards that arrive after their decisions, and joins the two as reward windows close."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rlfw.core.errors import UsageError, counted, listed
from rlfw.core.state import Block, State, prefixed, section
from rlfw.core.types import Array
from rlfw.logs import hashing
from rlfw.logs.batches import (
    UNRECORDED,
    RowFilter,
    ScratchFile,
    compacted,
    deserialized,
    replaced,
    serialized,
)
from rlfw.logs.columns import DAY, read_ids, read_rewards, read_times
from rlfw.logs.seen_rows import FingerprintStore, SeenRows
from rlfw.logs.settings import LogFormat
from rlfw.tables.last_line import finished_chunks
from rlfw.tables.table import Table
from rlfw.tables.times import Times

_EVENT = np.dtype([("id", "<u8"), ("time", "<i8"), ("value", "<f8"), ("since", "<i8")])
"""One reward. `since` is when it began to wait for its decision."""
_NEVER = -(2**62)
"""Stands for an unknown time, which is within any window."""
_DAYS_FOR_A_LOG_TO_COME = 30
_CLOCK_SKEW = DAY // 48

_log = logging.getLogger(__name__)


def _read_events(path: Path, form: LogFormat, times: Times, unfinished: list[Path]) -> Array:
    """Reads a file of rewards. Adds the file to `unfinished` if its last row is left out."""
    table, own, log = Table(path, form.rewards), form.rewards, form.columns
    if not own.value and (table.has("propensity") or table.has(log.propensity or "propensity")):
        raise UsageError(
            f"{path} has propensities, as a log has, but was given as rewards. Name the logs "
            "before --rewards. If it does hold rewards, name their column: rewards.value=NAME."
        )
    key = table.find(own.id or str(log.id), "rewards.id")
    value = _column(table, own.value, "value", log.reward, "reward")
    time = _column(table, own.time, "time", log.time) if log.time else None
    parts = [np.empty(0, _EVENT)]
    for chunk in finished_chunks(table, left_out=unfinished.append):
        parts.append(events := np.empty(len(chunk), _EVENT))
        events["id"], events["since"] = read_ids(chunk, key), _NEVER
        events["value"] = read_rewards(chunk, value) if value else 1
        events["time"] = read_times(times, chunk, time) if time else _NEVER
    table.log_reading(sum(map(len, parts)))

    guesses = [] if value else ["each row is a reward of 1 (rewards.value)"]
    if log.time and not time:
        guesses.append("a reward counts if it comes while its decision is pending (rewards.time)")
    if guesses and (others := [name for name in table.names if name not in (key, value, time)]):
        _log.warning(f"{path}: {', and '.join(guesses)}. Not used: {listed(others)}.")
    return np.concatenate(parts)


def _column(table: Table, given: str | None, key: str, *usual: str) -> str | None:
    if given is not None:
        return table.find(given, f"rewards.{key}")
    return next((table.find(name) for name in usual if table.has(name)), None)


class _PendingRows(NamedTuple):
    day: int
    rows: int
    earliest: int
    block: Block


class PendingDecisions:
    """Holds decisions until their reward windows close, and joins them with their rewards.

    A rewarded row waits as long as the others. Learning it sooner would inflate the rewards.
    """

    def __init__(self, form: LogFormat, scratch: ScratchFile) -> None:
        self._form, self._scratch = form, scratch
        self._window = round((form.rewards.window_hours or 0) * DAY / 24)
        self.held: list[_PendingRows] = []
        self._seen_rewards = FingerprintStore(scratch)
        self._set_events(np.empty(0, _EVENT))
        self.too_late = 0
        """The rewards that missed their windows, since this object was made."""
        self._too_early = 0
        self._closed: Counter[int] = Counter()
        self._given: Counter[int] = Counter()
        """By day, how many of the closed rows had a reward."""

    def _set_events(self, events: Array) -> None:
        self._events = events[np.argsort(events["id"], kind="stable")]
        self._ids, self._spent = self._events["id"].copy(), np.zeros(len(events), bool)

    @property
    def rows(self) -> int:
        return sum(held.rows for held in self.held)

    def keys(self) -> Array:
        keys = [deserialized(held.block)["key"].to_numpy() for held in self.held]
        return np.concatenate([np.empty(0, np.uint64), *keys])

    def add_reward_files(self, paths: list[Path], times: Times, today: int) -> list[Path]:
        """Reads rewards, and returns the files whose last row was left out.

        Each reward is taken once. It is identified by its content, and by how many equal ones
        precede it in its file.
        """
        unfinished: list[Path] = []
        parts = [self._events[~self._spent]]
        for path in paths:
            events = _read_events(path, self._form, times, unfinished)
            value = hashing.of_column(pa.array(events["value"]))
            content = hashing.combined([events["id"].copy(), events["time"].copy(), value])
            keys = hashing.combined([content, hashing.occurrences(content)])
            new = ~self._seen_rewards.contains(keys)
            self._seen_rewards.add(today, keys[new], np.zeros_like(keys[new]))
            parts.append(events[new])
        self._set_events(np.concatenate(parts))
        return unfinished

    def hold(self, day: int, records: pa.RecordBatch) -> None:
        earliest = int(records["time"].to_numpy().min())
        block = self._scratch.put(serialized(compacted(records)))
        self.held.append(_PendingRows(day, len(records), earliest, block))

    def drop(self, dropped: RowFilter) -> Iterator[tuple[int, Array]]:
        """Removes some rows, and yields their keys by day."""
        before, self.held = self.held, []
        for held in before:
            records = deserialized(held.block)
            units = records["unit"].to_numpy()
            units = units if units.any() else np.full(len(units), UNRECORDED)
            if not (rows := dropped(np.full(len(units), held.day), units)).any():
                self.held.append(held)
                continue
            if not rows.all():
                self.hold(held.day, records.filter(~rows))
            yield held.day, records["key"].to_numpy()[rows]

    def drop_rewards(self, keys: Array) -> None:
        self._spent |= np.isin(self._ids, keys)

    def amend(self, again: Iterable[pa.RecordBatch]) -> None:
        """Updates pending rows that a log has repeated with a reward other than the default."""
        default, filled = self._form.rewards.default, []
        for records in again:
            real = np.nan_to_num(records["reward"].to_numpy(), nan=default) != default
            filled.append(records.select(["key", "reward"]).filter(real))
        if not any(map(len, filled)):
            return
        keys, rewards = (one.to_numpy() for one in pa.concat_batches(filled).sort_by("key").columns)
        for number, held in enumerate(self.held):
            records = deserialized(held.block)
            own = records["key"].to_numpy()
            place = np.searchsorted(keys, own, side="right") - 1
            if (given := keys[place] == own).any():
                reward = np.where(given, rewards[place], records["reward"].to_numpy())
                block = self._scratch.put(serialized(replaced(records, reward=reward)))
                self.held[number] = held._replace(block=block)

    def close(self, clock: int) -> Iterator[tuple[int, pa.RecordBatch]]:
        """Releases the rows whose windows have ended, each part with its day and final rewards."""
        before, self.held = self.held, []
        for held in before:
            if held.earliest + self._window > clock:
                self.held.append(held)
                continue
            records = deserialized(held.block)
            due = records["time"].to_numpy() + self._window <= clock
            if not due.all():
                self.hold(held.day, records.filter(~due))
                records = records.filter(due)
            yield held.day, self._with_rewards(held.day, records)

    def _with_rewards(self, day: int, records: pa.RecordBatch) -> pa.RecordBatch:
        settings, keys = self._form.rewards, records["key"].to_numpy()
        first, end = (np.searchsorted(self._ids, keys, side) for side in ("left", "right"))
        row = np.repeat(np.arange(len(keys)), end - first)
        event = np.arange(len(row)) + (end - np.cumsum(end - first))[row]
        self._spent[event] = True
        times, decided = self._events["time"][event], records["time"].to_numpy()[row]
        timely = times <= decided + self._window
        self.too_late += int(np.sum(~timely))
        self._too_early += int(np.sum((times != _NEVER) & (times < decided - _CLOCK_SKEW)))

        row, values = row[timely], self._events["value"][event[timely]]
        self._closed[day] += len(records)
        self._given[day] += len(row) + int(np.sum(~np.isnan(records["reward"].to_numpy())))
        reward = np.nan_to_num(records["reward"].to_numpy(), nan=settings.default)
        starts = np.flatnonzero(np.diff(row, prepend=-1))
        if settings.repeats == "first":
            reward[row[starts]] = values[np.lexsort((times[timely], row))[starts]]
        else:
            merge = np.maximum if settings.repeats == "max" else np.add
            reward[row[starts]] = merge.reduceat(values, starts)
        return replaced(records, reward=reward)

    def drop_stale_rewards(self, seen_rows: SeenRows, clock: int | None) -> None:
        """Drops the rewards of closed rows, and those whose decisions never came. Warns of both."""
        events = self._events[~self._spent]
        awaited = np.isin(events["id"], self.keys())
        missed = np.zeros(len(events), bool)
        missed[~awaited] = seen_rows.ids.contains(events["id"][~awaited])
        self.too_late += int(missed.sum())
        orphans, first_time = ~awaited & ~missed, events["since"] == _NEVER
        if clock is not None:
            events["since"][first_time] = np.maximum(events["time"][first_time], clock)
            missed |= orphans & (events["since"] + _DAYS_FOR_A_LOG_TO_COME * DAY < clock)
        self._set_events(events[~missed])
        self._warn(seen_rows, int(np.sum(orphans & first_time)))

    def _warn(self, seen_rows: SeenRows, orphans: int) -> None:
        rate = self._given.total() / max(1, self._closed.total())
        for day, rows in sorted(self._closed.items()):
            if not self._given[day] and (not rate or rate * rows >= 3):
                _log.warning(
                    f"The windows of {counted(rows, 'row')} of {seen_rows.name(day)} closed, and "
                    "none had a reward. Is a file missing from --rewards?"
                )
        if self._too_early:
            _log.warning(
                f"{counted(self._too_early, 'reward')} came well before the decision, and count "
                "all the same. Are the files in one time zone?"
            )
        if self.too_late:
            _log.warning(
                f"Left out: {counted(self.too_late, 'reward')} that came after the window had "
                "closed. If there are many, raise rewards.window_hours."
            )
        if orphans:
            _log.warning(
                f"No decision has the id of {counted(orphans, 'reward')}. If a log is missing, "
                f"they wait {_DAYS_FOR_A_LOG_TO_COME} days for it. Otherwise compare the ids."
            )

    def get_state(self) -> State:
        return {
            "held": [list(held[:3]) for held in self.held],
            "events": self._events[~self._spent],
            **{f"held/{number}": held.block for number, held in enumerate(self.held)},
            **prefixed("heard", self._seen_rewards.get_state()),
        }

    def set_state(self, state: State) -> None:
        held = enumerate(state["held"])
        self.held = [
            _PendingRows(day, rows, time, state[f"held/{n}"]) for n, (day, rows, time) in held
        ]
        self._seen_rewards = FingerprintStore(self._scratch, section("heard", state))
        self._set_events(state["events"].load())
