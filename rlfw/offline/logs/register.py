"""Decides which day a piece of a log belongs to, and which of its rows are new."""

import datetime
import itertools
import logging
from typing import Self

import numpy as np

from rlfw.core.errors import UsageError, counted, suggestion
from rlfw.core.state import Block, State, prefixed, section
from rlfw.core.types import Array
from rlfw.offline.logs import hashing
from rlfw.offline.logs.decisions import Piece
from rlfw.offline.logs.ledger import Ledger
from rlfw.offline.logs.settings import ColumnSettings
from rlfw.offline.logs.spool import Spool

_EPOCH = datetime.date(1970, 1, 1)
_SAMPLE = 256

_log = logging.getLogger(__name__)


class Register:
    """A day is a date, counted from 1970. Without times it is a file, counted from 1."""

    def __init__(self, columns: ColumnSettings) -> None:
        self.dated, self._by_id = columns.time is not None, columns.id is not None
        self.ledger = Ledger()
        self.excluded: set[int] = set()
        self._names: dict[int, str] = {}
        self._files: dict[int, Block] = {}
        """The fingerprints of the rows of the day's longest file, in its order."""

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
            self._names[day], self._files[day] = knowing._names[day], knowing._files[day]

    def admit(self, piece: Piece, spool: Spool) -> tuple[int, Array, Array]:
        """The piece's day, its rows' keys, and which rows are new. It notes those."""
        ids, contents = piece.fingerprints()
        day = piece.day if self.dated else self._file_day(piece, ids ^ contents, spool)
        if day in self.excluded:
            return day, ids, np.zeros(len(ids), bool)
        repeats = hashing.occurrences(ids if self._by_id else contents)
        keys = ids if self._by_id else hashing.combined([contents, repeats])
        repeated = repeats > 0
        del repeats
        new = ~self.holds(day, keys) & ~(repeated & self._by_id)
        self.ledger.add(
            day, *((keys, contents) if new.all() else (keys[new], contents[new])), spool
        )
        if self._by_id:
            _check_reuse(piece, self.ledger.find(keys[~new])[1] != contents[~new], len(new))
        elif new.any() and repeated.mean() > 0.1 and not _is_longer(new):
            _log.warning(
                f"{piece.path}: {counted(int(np.sum(~new)), 'row')} equal earlier ones of that "
                "day, and are skipped. Many rows look alike, so these may be new. Set columns.id."
            )
        return day, keys, new

    def holds(self, day: int, keys: Array) -> Array:
        return self.ledger.find(keys, None if self._by_id else [day])[0]

    def _file_day(self, piece: Piece, rows: Array, spool: Spool) -> int:
        """A file is known by its rows: its name may be used again, or change."""
        ordered = np.sort(rows)
        for day, block in reversed(self._files.items()):
            if _same_file(earlier := block.load(), rows, ordered):
                if len(rows) > len(earlier):
                    self._files[day] = spool.put(rows)
                return day
        day, name = max(self._names, default=0) + 1, piece.path.name
        names = itertools.chain([name], (f"{name}#{number}" for number in itertools.count(2)))
        self._names[day] = next(name for name in names if name not in self._names.values())
        self._files[day] = spool.put(rows)
        return day

    def get_state(self) -> State:
        return {
            "excluded": sorted(self.excluded),
            "names": {str(day): name for day, name in self._names.items()},
            **prefixed("ledger", self.ledger.get_state()),
            **prefixed("files", {str(day): block for day, block in self._files.items()}),
        }

    def set_state(self, state: State) -> None:
        self.excluded = set(state["excluded"])
        self.ledger = Ledger(section("ledger", state))
        self._names = {int(day): name for day, name in state["names"].items()}
        self._files = {day: state[f"files/{day}"] for day in sorted(self._names)}


def _same_file(earlier: Array, rows: Array, ordered: Array) -> bool:
    """One starts with the other, or they are a reordering, or one holds all of the other.

    The last is no evidence where rows repeat, since any long day then holds a short one.
    """
    shorter = min(len(earlier), len(rows))
    if np.array_equal(earlier[:shorter], rows[:shorter]):
        return True
    if len(earlier) <= len(rows) and not _holds_all(ordered, earlier[:_SAMPLE]):
        return False
    if len(earlier) > len(rows) and rows[0] not in earlier:
        return False
    small, large = sorted((np.sort(earlier), ordered), key=len)
    if len(small) == len(large):
        return np.array_equal(small, large)
    return np.mean(large[1:] == large[:-1]) < 0.1 and _holds_all(large, small)


def _holds_all(ordered: Array, wanted: Array) -> bool:
    return bool(np.all(ordered[np.searchsorted(ordered[:-1], wanted)] == wanted))


def _is_longer(new: Array) -> bool:
    """Whether all the new rows come after all the old ones."""
    return bool(new[new.argmax() :].all())


def _check_reuse(piece: Piece, differs: Array, rows: int) -> None:
    if not (count := int(differs.sum())):
        return
    finding = f"{piece.path} has {counted(count, 'row')} with the id of another, different row."
    if count >= max(5, rows / 5):
        raise UsageError(
            f"{finding} columns.id must name one decision, over all days and slots. "
            "Make the ids unique, or train a new model without columns.id."
        )
    _log.warning(f"{finding} Only the first row with each id counts.")
