"""Decides which day a piece of a log belongs to, and which of its rows are new."""

import datetime
import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from rlfw.core.errors import UsageError, counted, suggestion
from rlfw.core.state import Block, State, prefixed, section
from rlfw.core.types import Array
from rlfw.offline.logs import hashing
from rlfw.offline.logs.decisions import Piece
from rlfw.offline.logs.ledger import Ledger
from rlfw.offline.logs.likeness import VARIED, overlap, variety
from rlfw.offline.logs.settings import ColumnSettings
from rlfw.offline.logs.spool import Spool

_EPOCH = datetime.date(1970, 1, 1)
_SAME_FILE = 0.9

_log = logging.getLogger(__name__)


class Verdicts(NamedTuple):
    """For each row of a piece."""

    keys: Array
    new: Array
    again: Array
    """Whether it was known, with this content."""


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

    def admit(self, pieces: Sequence[Piece], spool: Spool) -> tuple[int, list[Verdicts]]:
        """Takes pieces of one day, and notes their new rows. Returns that day too."""
        ids, contents = np.concatenate([m.load() for one in pieces for m in one.marks], axis=1)
        day = pieces[0].day if self.dated else self._file_day(pieces[0], ids ^ contents, spool)
        ends = np.cumsum([piece.rows for piece in pieces])[:-1]
        if self._by_id:
            keys = ids
        else:
            counts = np.concatenate([*map(hashing.occurrences, np.split(contents, ends))])
            keys = hashing.combined([contents, counts])
        new = again = np.zeros(len(keys), bool)
        if day not in self.excluded:
            new = ~self._holds(day, keys) & (hashing.occurrences(keys) == 0)
            self.ledger.add(day, keys[new], contents[new], spool)
            again = ~new
            if self._by_id:
                again[~new] = self.ledger.find(keys[~new])[1] == contents[~new]
        parts = zip(*(np.split(one, ends) for one in (keys, new, again)), strict=True)
        verdicts = [Verdicts(*part) for part in parts]
        for piece, own, rows in zip(pieces, verdicts, np.split(contents, ends), strict=True):
            if self._by_id and day not in self.excluded:
                _check_reuse(piece, own)
            elif self.dated and _is_doubtful(own, rows):
                _log.warning(
                    f"{piece.path}: {counted(int(own.again.sum()), 'row')} equal earlier ones of "
                    "that day, and are skipped. Many rows look alike, so these may be new. "
                    "Set columns.id."
                )
        return day, verdicts

    def _holds(self, day: int, keys: Array) -> Array:
        return self.ledger.find(keys, None if self._by_id else [day])[0]

    def knows(self, other: Self, day: int, keys: Array) -> Array:
        """Which rows of a day of `other` this has too.

        A file without times or ids may have been cut from several. That shows only if no two of
        its rows are alike, and more of them are known than chance would explain.
        """
        if not (self.dated or self._by_id) and variety(np.sort(other._files[day].load())) > 0.999:
            anywhere = self.ledger.find(keys)[0]
            if anywhere.mean() >= 0.1:
                return anywhere
        return self._holds(day, keys)

    def _file_day(self, piece: Piece, rows: Array, spool: Spool) -> int:
        """A file is known by its rows: its name may be used again, or change."""
        ordered, overlaps = np.sort(rows), {}
        for day, block in reversed(self._files.items()):
            overlaps[day] = overlap(earlier := block.load(), rows, ordered)
            if overlaps[day] >= _SAME_FILE:
                if len(rows) > len(earlier):
                    self._files[day] = spool.put(rows)
                return day
        shared = [self._names[day] for day, share in overlaps.items() if share > 0.2]
        if shared and not self._by_id:
            _log.warning(
                f"{piece.path} shares many rows with {shared[0]}, but counts as a day of its own. "
                "If exports overlap, a model needs columns.time or columns.id."
            )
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


def _is_doubtful(verdicts: Verdicts, rows: Array) -> bool:
    """Whether rows were skipped that may only look like earlier ones."""
    new = verdicts.new
    longer = new.any() and new[new.argmax() :].all()
    return bool(verdicts.again.any() and not longer and variety(np.sort(rows)) < VARIED)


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
