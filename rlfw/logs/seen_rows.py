"""Remembers the rows that a model has seen, so that each is learned once."""

import copy
import datetime
import itertools
import logging
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np

from rlfw.core.errors import UsageError, counted, suggestion
from rlfw.core.state import Block, State, prefixed, section
from rlfw.core.types import Array
from rlfw.logs import hashing, overlap
from rlfw.logs.batches import ScratchFile
from rlfw.logs.reader import DayPartition
from rlfw.logs.settings import ColumnSettings

_EPOCH = datetime.date(1970, 1, 1)
_SAME_FILE = 0.9

_log = logging.getLogger(__name__)


class _Day(NamedTuple):
    keys: Block
    """Sorted hashes of the ids."""
    checks: Block
    """A hash of each row's content, which is read only for keys that come again."""


class FingerprintStore:
    """A set of 64-bit keys on disk, sorted within each day."""

    def __init__(self, scratch: ScratchFile, state: State | None = None) -> None:
        self._scratch = scratch
        keys, checks = (section(name, state or {}) for name in _Day._fields)
        self.days = {int(day): _Day(keys[day], checks[day]) for day in keys}

    def hits(self, keys: Array) -> Iterator[tuple[int, Array, Array]]:
        """Yields each day that has any of `keys`, their indices, and their indices in that day."""
        if not (len(keys) and self.days):
            return
        order = np.argsort(keys)  # The search is many times quicker for keys in order.
        wanted = keys[order]

        def search(day: int) -> tuple[int, Array, Array]:
            known = self.days[day].keys.load()
            place = np.searchsorted(known[:-1], wanted)
            found = np.flatnonzero(known[place] == wanted)
            return day, order[found], place[found]

        with ThreadPoolExecutor(2) as threads:
            yield from (one for one in threads.map(search, list(self.days)) if len(one[1]))

    def contains(self, keys: Array) -> Array:
        found = np.zeros(len(keys), bool)
        for _, rows, _ in self.hits(keys):
            found[rows] = True
        return found

    def add(self, day: int, keys: Array, checks: Array) -> None:
        if len(keys):
            entries = [keys, checks]
            if day in self.days:
                entries = [
                    np.append(old.load(), new)
                    for old, new in zip(self.days[day], entries, strict=True)
                ]
            order = np.argsort(entries[0])
            self.days[day] = _Day(*(self._scratch.put(one[order]) for one in entries))

    def remove(self, day: int, keys: Array) -> None:
        known, checks = (block.load() for block in self.days.pop(day))
        kept = ~np.isin(known, keys)
        self.add(day, known[kept], checks[kept])

    def get_state(self) -> State:
        days = self.days.items()
        return {
            f"{name}/{day}": block for day, one in days for name, block in one._asdict().items()
        }


class RowStatus(NamedTuple):
    """For each row of a partition: its key, and whether it is new."""

    keys: Array
    new: Array
    again: Array
    """Whether the row was seen before, with the same content."""


class _File(NamedTuple):
    """The rows that one file had of one day, in its order."""

    day: int
    with_rewards: bool
    """Whether `rows` holds hashes of the whole content, or else `overlap.fingerprints`."""
    rows: Block


class SeenRows:
    """Decides which day a partition belongs to, and which of its rows are new.

    A day is a date, counted from 1970. Without times, each file is a day, counted from 1.
    """

    def __init__(self, columns: ColumnSettings, scratch: ScratchFile) -> None:
        self._scratch = scratch
        self.dated, self._by_id = columns.time is not None, columns.id is not None
        self.ids = FingerprintStore(scratch)
        self.excluded: set[int] = set()
        self._names: dict[int, str] = {}
        self._files: list[_File] = []
        """The files that were seen. Empty if the logs have both ids and times."""

    @property
    def days(self) -> set[int]:
        """The days of which rows have been seen, other than excluded ones."""
        files = (file for file in self._files if not (self._by_id and file.with_rewards))
        return {*self.ids.days, *(file.day for file in files)} - self.excluded

    def for_evaluation(self) -> Self:
        """Returns a copy that has seen no rows, and that numbers new days after these."""
        other = copy.copy(self)
        other.ids, other.excluded, other._files = FingerprintStore(self._scratch), set(), []
        other._names = dict(self._names)
        return other

    def name(self, day: int) -> str:
        return (_EPOCH + datetime.timedelta(day)).isoformat() if self.dated else self._names[day]

    def day_named(self, name: str) -> int:
        if self.dated:
            try:
                return (datetime.date.fromisoformat(name) - _EPOCH).days
            except ValueError:
                raise UsageError(f"{name} is not a day. Write it as 2026-12-25.") from None
        days = {name: day for day, name in self._names.items()}
        if name not in days:
            raise UsageError(f"The model has no day {name}. {suggestion(name, days)}")
        return days[name]

    def exclude(self, day: int, source: Self) -> None:
        """Bars a day. Without times, `source` supplies the fingerprints of that day's file."""
        self.excluded.add(day)
        if not self.dated:
            self._names[day] = source._names[day]
            self._files = [file for file in self._files if file.day != day]
            self._files += [file for file in source._files if file.day == day]

    def admit(self, partitions: Sequence[DayPartition]) -> tuple[int, list[RowStatus]]:
        """Records the new rows of one day's partitions. Returns the day, and each row's status.

        Either all of the partitions have ids, or none.
        """
        hashes = [partition.load_hashes() for partition in partitions]
        if partitions[0].has_ids:
            return self._admit_by_id(partitions, hashes)
        statuses, shared = [], self._shared(partitions[0].day, hashes)
        for partition, own, compare in zip(partitions, hashes, shared, strict=True):
            known, same = np.zeros(partition.rows, bool), None
            if compare:
                known, same = self._copies(partition, own)
            if self.dated:
                known |= overlap.repeated_within(own[0], own[2])
                day = partition.day
            else:
                day = same.day if same else self._new_file_day(partition)
            new = ~known & (day not in self.excluded)
            if new.any():
                if same and np.sum(known) >= same.rows.load().size:  # The new file supersedes it.
                    self._files.remove(same)
                self._files.append(_File(day, False, self._scratch.put(own[0])))
            statuses.append(RowStatus(own[0], new, known))
        return day, statuses

    def _shared(self, day: int, hashes: Sequence[Array]) -> list[bool]:
        """Finds the partitions that have a decision in common with another file of the day.

        Only those need a full comparison, which matters when a day comes in hundreds of files.
        """
        files = [file for file in self._files if file.day == day]
        if not self.dated or any(file.with_rewards for file in files):
            return [True] * len(hashes)
        parts = [*(file.rows.load() for file in files), *(own[0] for own in hashes)]
        parts = [np.unique(overlap.decisions(part)) for part in parts]
        repeated = hashing.occurrences(np.concatenate(parts)) > 0
        ends = np.cumsum([*map(len, parts)])[:-1]
        return [bool(part.any()) for part in np.split(repeated, ends)[len(files) :]]

    def _copies(self, partition: DayPartition, hashes: Array) -> tuple[Array, _File | None]:
        """Returns which rows came before, and any earlier file that is mostly the same."""
        known, same = np.zeros(partition.rows, bool), None
        for file in self._files:
            if self.dated and file.day != partition.day:
                continue
            earlier, rows = file.rows.load(), hashes[int(file.with_rewards)]
            if self.dated and file.with_rewards:  # Their order was not kept.
                known |= overlap.among(earlier, rows)
                continue
            try:
                found = overlap.copies(earlier, rows, hashes[2] if self.dated else None)
            except overlap.AmbiguousError:
                raise UsageError(
                    f"{partition.path} has the same decisions as an earlier file of "
                    f"{self.name(file.day)}, and nothing shows whether they are copies or new. "
                    "Take the file away if they are copies. Otherwise give each decision an id, "
                    "and train a new model with columns.id=NAME."
                ) from None
            known |= found
            if found.sum() >= _SAME_FILE * min(len(earlier), len(rows)):
                same = file
        return known, same

    def _admit_by_id(
        self, partitions: Sequence[DayPartition], hashes: Sequence[Array]
    ) -> tuple[int, list[RowStatus]]:
        keys, contents, _ = np.concatenate(hashes, axis=1)
        hits, day = list(self.ids.hits(keys)), partitions[0].day
        if not self.dated:
            day = self._day_by_ids(partitions[0], keys ^ contents, {day for day, *_ in hits})
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        new, checks = first[inverse] == np.arange(len(keys)), contents[first[inverse]]
        for earlier, rows, places in hits:
            new[rows], checks[rows] = False, self.ids.days[earlier].checks.load()[places]
        again = ~new & (checks == contents)
        if day in self.excluded:
            new = again = np.zeros(len(keys), bool)
        self.ids.add(day, keys[new], contents[new])
        ends = np.cumsum([partition.rows for partition in partitions])[:-1]
        parts = zip(*(np.split(one, ends) for one in (keys, new, again)), strict=True)
        statuses = [RowStatus(*part) for part in parts]
        if day not in self.excluded:
            for partition, status in zip(partitions, statuses, strict=True):
                _check_reuse(partition, status)
        return day, statuses

    def _day_by_ids(self, partition: DayPartition, rows: Array, days: set[int]) -> int:
        """Returns the day of a file without times. `days` are those that have any of its ids."""
        for file in [file for file in self._files if file.day in days | self.excluded]:
            earlier = file.rows.load()
            if overlap.among(earlier, rows).sum() >= _SAME_FILE * min(len(earlier), len(rows)):
                if len(rows) > len(earlier):
                    self._files[self._files.index(file)] = file._replace(
                        rows=self._scratch.put(rows)
                    )
                return file.day
        day = self._new_file_day(partition)
        self._files.append(_File(day, True, self._scratch.put(rows)))
        return day

    def _new_file_day(self, partition: DayPartition) -> int:
        """Numbers and names the day of a new file. An earlier file may have had the same name."""
        day, name = max(self._names, default=0) + 1, partition.path.name
        names = itertools.chain([name], (f"{name}#{number}" for number in itertools.count(2)))
        self._names[day] = next(name for name in names if name not in self._names.values())
        return day

    def contains(self, partition: DayPartition) -> Array:
        """Returns which of a partition's rows have been seen, without recording them."""
        hashes = partition.load_hashes()
        if partition.has_ids:
            return self.ids.contains(hashes[0])
        learned = copy.copy(self)
        learned._files = [file for file in self._files if file.day not in self.excluded]
        return learned._copies(partition, hashes)[0]

    def forget(self, lost: Collection[Block]) -> set[int]:
        """Drops damaged blocks, and returns their days."""
        days = {day for day, blocks in self.ids.days.items() if set(blocks) & set(lost)}
        self.ids.days = {day: one for day, one in self.ids.days.items() if day not in days}
        days |= {file.day for file in self._files if file.rows in lost}
        self._files = [file for file in self._files if file.rows not in lost]
        return days

    def get_state(self) -> State:
        return {
            "excluded": sorted(self.excluded),
            "names": {str(day): name for day, name in self._names.items()},
            "files": [[file.day, file.with_rewards] for file in self._files],
            **prefixed("ledger", self.ids.get_state()),
            **{f"files/{number}": file.rows for number, file in enumerate(self._files)},
        }

    def set_state(self, state: State) -> None:
        self.excluded = set(state["excluded"])
        self.ids = FingerprintStore(self._scratch, section("ledger", state))
        self._names = {int(day): name for day, name in state["names"].items()}
        files = enumerate(state["files"])
        self._files = [_File(day, whole, state[f"files/{n}"]) for n, (day, whole) in files]


def _check_reuse(partition: DayPartition, statuses: RowStatus) -> None:
    """Warns of ids that came before with other content, and refuses a file that has many."""
    if not (count := int(np.sum(~statuses.new & ~statuses.again))):
        return
    finding = f"{partition.path} has {counted(count, 'row')} with the id of another, different row."
    if count >= max(5, partition.rows / 5):
        raise UsageError(
            f"{finding} columns.id must name one decision, over all days and slots. "
            "Make the ids unique, or train a new model without columns.id."
        )
    _log.warning(f"{finding} Only the first row with each id counts.")
