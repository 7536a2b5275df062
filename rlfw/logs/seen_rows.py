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
from rlfw.logs.batches import Spool
from rlfw.logs.reader import Piece
from rlfw.logs.settings import ColumnSettings

_EPOCH = datetime.date(1970, 1, 1)
_SAME_FILE = 0.9

_log = logging.getLogger(__name__)


class _Day(NamedTuple):
    keys: Block
    """In order."""
    checks: Block
    """A hash of each one's content, which is read only for keys that come again."""


class Ledger:
    def __init__(self, state: State | None = None) -> None:
        keys, checks = (section(name, state or {}) for name in _Day._fields)
        self.days = {int(day): _Day(keys[day], checks[day]) for day in keys}

    def hits(self, keys: Array) -> Iterator[tuple[int, Array, Array]]:
        """For each day that has any of `keys`: their indices, and their places in that day."""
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

    def holds(self, keys: Array) -> Array:
        found = np.zeros(len(keys), bool)
        for _, rows, _ in self.hits(keys):
            found[rows] = True
        return found

    def add(self, day: int, keys: Array, checks: Array, spool: Spool) -> None:
        if len(keys):
            entries = [keys, checks]
            if day in self.days:
                entries = [
                    np.append(old.load(), new)
                    for old, new in zip(self.days[day], entries, strict=True)
                ]
            order = np.argsort(entries[0])
            self.days[day] = _Day(*(spool.put(one[order]) for one in entries))

    def remove(self, day: int, keys: Array, spool: Spool) -> None:
        known, checks = (block.load() for block in self.days.pop(day))
        kept = ~np.isin(known, keys)
        self.add(day, known[kept], checks[kept], spool)

    def get_state(self) -> State:
        days = self.days.items()
        return {
            f"{name}/{day}": block for day, one in days for name, block in one._asdict().items()
        }


class Verdicts(NamedTuple):
    """For each row of a piece."""

    keys: Array
    new: Array
    again: Array
    """Whether it was known, with this content."""


class _File(NamedTuple):
    """The rows that one file had of one day, in its order."""

    day: int
    with_rewards: bool
    """Whether they are hashes of the whole content, or else `overlap.fingerprints`."""
    rows: Block


class Register:
    """A day is a date, counted from 1970. Without times it is a file, counted from 1."""

    def __init__(self, columns: ColumnSettings) -> None:
        self.dated, self._by_id = columns.time is not None, columns.id is not None
        self.ledger = Ledger()
        self.excluded: set[int] = set()
        self._names: dict[int, str] = {}
        self._files: list[_File] = []
        """With ids and times, there are none."""

    @property
    def days(self) -> set[int]:
        """Those of which it has taken rows."""
        days = self.ledger.days if self._by_id else (file.day for file in self._files)
        return set(days) - self.excluded

    def afresh(self) -> Self:
        """One that has taken nothing, and whose days come after these."""
        other = copy.copy(self)
        other.ledger, other.excluded, other._files = Ledger(), set(), []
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

    def exclude(self, day: int, knowing: Self) -> None:
        """`knowing` has met that day, and can tell its file again."""
        self.excluded.add(day)
        if not self.dated:
            self._names[day] = knowing._names[day]
            self._files = [file for file in self._files if file.day != day]
            self._files += [file for file in knowing._files if file.day == day]

    def admit(self, pieces: Sequence[Piece], spool: Spool) -> tuple[int, list[Verdicts]]:
        """Takes pieces of one day, and notes their new rows. Returns that day too."""
        marks = [piece.loaded_marks() for piece in pieces]
        if self._by_id:
            return self._admit_by_id(pieces, marks, spool)
        verdicts, shared = [], self._shared(pieces[0].day, marks)
        for piece, own, compare in zip(pieces, marks, shared, strict=True):
            known, same = (
                self._copies(piece, own) if compare else (np.zeros(piece.rows, bool), None)
            )
            if self.dated:
                known |= overlap.repeated_within(own[0], own[2])
            day = piece.day if self.dated else self._file_day(piece, same)
            new = ~known & (day not in self.excluded)
            if new.any():
                if same and np.sum(known) >= same.rows.load().size:  # This one has all its rows.
                    self._files.remove(same)
                self._files.append(_File(day, False, spool.put(own[0])))
            verdicts.append(Verdicts(own[0], new, known))
        return day, verdicts

    def _shared(self, day: int, marks: Sequence[Array]) -> list[bool]:
        """Which pieces have a row like one of another file. A day may come in hundreds."""
        files = [file for file in self._files if file.day == day]
        if not self.dated or any(file.with_rewards for file in files):
            return [True] * len(marks)
        parts = [*(file.rows.load() for file in files), *(own[0] for own in marks)]
        parts = [np.unique(overlap.decisions(part)) for part in parts]
        repeated = hashing.occurrences(np.concatenate(parts)) > 0
        ends = np.cumsum([*map(len, parts)])[:-1]
        return [bool(part.any()) for part in np.split(repeated, ends)[len(files) :]]

    def _copies(self, piece: Piece, marks: Array) -> tuple[Array, _File | None]:
        """Which rows came before, and any file that is mostly the same as this one."""
        known, same = np.zeros(piece.rows, bool), None
        for file in self._files:
            if self.dated and file.day != piece.day:
                continue
            earlier, rows = file.rows.load(), marks[int(file.with_rewards)]
            if self.dated and file.with_rewards:  # Their order was not kept.
                known |= overlap.among(earlier, rows)
                continue
            try:
                found = overlap.copies(earlier, rows, marks[2] if self.dated else None)
            except overlap.AmbiguousError:
                raise UsageError(
                    f"{piece.path} has the same decisions as an earlier file of "
                    f"{self.name(file.day)}, and nothing shows whether they are copies or new. "
                    "Take the file away if they are copies. Otherwise give each decision an id, "
                    "and train a new model with columns.id=NAME."
                ) from None
            known |= found
            if found.sum() >= _SAME_FILE * min(len(earlier), len(rows)):
                same = file
        return known, same

    def _admit_by_id(
        self, pieces: Sequence[Piece], marks: Sequence[Array], spool: Spool
    ) -> tuple[int, list[Verdicts]]:
        keys, contents, _ = np.concatenate(marks, axis=1)
        hits, day = list(self.ledger.hits(keys)), pieces[0].day
        if not self.dated:
            day = self._day_by_ids(pieces[0], keys ^ contents, {day for day, *_ in hits}, spool)
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        new, checks = first[inverse] == np.arange(len(keys)), contents[first[inverse]]
        for earlier, rows, places in hits:
            new[rows], checks[rows] = False, self.ledger.days[earlier].checks.load()[places]
        again = ~new & (checks == contents)
        if day in self.excluded:
            new = again = np.zeros(len(keys), bool)
        self.ledger.add(day, keys[new], contents[new], spool)
        ends = np.cumsum([piece.rows for piece in pieces])[:-1]
        parts = zip(*(np.split(one, ends) for one in (keys, new, again)), strict=True)
        verdicts = [Verdicts(*part) for part in parts]
        for piece, own in zip(pieces, verdicts, strict=True) if day not in self.excluded else ():
            _check_reuse(piece, own)
        return day, verdicts

    def _day_by_ids(self, piece: Piece, rows: Array, days: set[int], spool: Spool) -> int:
        """`days` are those that have any of its ids."""
        for file in [file for file in self._files if file.day in days | self.excluded]:
            earlier = file.rows.load()
            if overlap.among(earlier, rows).sum() >= _SAME_FILE * min(len(earlier), len(rows)):
                if len(rows) > len(earlier):
                    self._files[self._files.index(file)] = file._replace(rows=spool.put(rows))
                return file.day
        self._files.append(_File(day := self._file_day(piece, None), True, spool.put(rows)))
        return day

    def _file_day(self, piece: Piece, same: _File | None) -> int:
        """A file is known by its rows: its name may be used again, or change."""
        if same:
            return same.day
        day, name = max(self._names, default=0) + 1, piece.path.name
        names = itertools.chain([name], (f"{name}#{number}" for number in itertools.count(2)))
        self._names[day] = next(name for name in names if name not in self._names.values())
        return day

    def knows(self, piece: Piece) -> Array:
        """Which of its rows this has taken. Nothing changes."""
        marks = piece.loaded_marks()
        if self._by_id:
            return self.ledger.holds(marks[0])
        learned = copy.copy(self)
        learned._files = [file for file in self._files if file.day not in self.excluded]
        return learned._copies(piece, marks)[0]

    def forget(self, lost: Collection[Block]) -> set[int]:
        """Drops damaged blocks, and returns their days."""
        days = {day for day, blocks in self.ledger.days.items() if set(blocks) & set(lost)}
        self.ledger.days = {day: one for day, one in self.ledger.days.items() if day not in days}
        days |= {file.day for file in self._files if file.rows in lost}
        self._files = [file for file in self._files if file.rows not in lost]
        return days

    def get_state(self) -> State:
        return {
            "excluded": sorted(self.excluded),
            "names": {str(day): name for day, name in self._names.items()},
            "files": [[file.day, file.with_rewards] for file in self._files],
            **prefixed("ledger", self.ledger.get_state()),
            **{f"files/{number}": file.rows for number, file in enumerate(self._files)},
        }

    def set_state(self, state: State) -> None:
        self.excluded = set(state["excluded"])
        self.ledger = Ledger(section("ledger", state))
        self._names = {int(day): name for day, name in state["names"].items()}
        files = enumerate(state["files"])
        self._files = [_File(day, whole, state[f"files/{n}"]) for n, (day, whole) in files]


def _check_reuse(piece: Piece, verdicts: Verdicts) -> None:
    if not (count := int(np.sum(~verdicts.new & ~verdicts.again))):
        return
    finding = f"{piece.path} has {counted(count, 'row')} with the id of another, different row."
    if count >= max(5, piece.rows / 5):
        raise UsageError(
            f"{finding} columns.id must name one decision, over all days and slots. "
            "Make the ids unique, or train a new model without columns.id."
        )
    _log.warning(f"{finding} Only the first row with each id counts.")
