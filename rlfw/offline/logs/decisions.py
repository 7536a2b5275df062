"""Reads a log's rows, checks them, and sets them aside by day.

They become Arrow batches with the columns `key`, `time`, `action`, `reward`, `propensity`,
`position` and `available`, and then the features as `Encoder.prepare` gives them.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError
from rlfw.core.state import Block
from rlfw.core.types import Array
from rlfw.offline.encoder import Encoder, coded
from rlfw.offline.lists import read_lists
from rlfw.offline.logs import hashing
from rlfw.offline.logs.roles import Roles, find_roles, open_log
from rlfw.offline.logs.settings import MOST_ARMS, LogFormat
from rlfw.offline.logs.spool import Spool, packed
from rlfw.offline.table import BOOLEANS, Chunk
from rlfw.offline.times import Times

DAY = 86_400 * 10**6
"""Times are in microseconds."""
FIRST_FEATURE = 7
_LARGEST_REWARD = 1e30
_FURTHEST_DAYS_AHEAD = 400


@dataclass
class Piece:
    """The rows that one file has of one day. Without times, its `day` and times are all 0."""

    path: Path
    day: int
    first: int
    last: int
    rows: int = 0
    blocks: list[Block] = field(default_factory=list)
    marks: list[Block] = field(default_factory=list)
    """For each block, `[2, rows]`: the fingerprints of the rows' ids, and of their content."""


def turns(rows: Mapping[int, int]) -> dict[int, int]:
    """For each day of a file, given its rows, the day on which they take their turn.

    A file that is mostly of one day came then, with any late rows of earlier days. So one call on
    many such files learns them when a call a day would have.
    """
    main = next((day for day in rows if 2 * rows[day] > sum(rows.values())), min(rows))
    return {day: max(day, main) for day in rows}


@dataclass(frozen=True)
class LogReader:
    form: LogFormat
    encoder: Encoder
    tags: Sequence[str]
    """Columns that are no features, but tell rows apart."""
    times: Times
    spool: Spool
    spellings: dict[str, str] = field(default_factory=dict)
    """How each action was first written."""

    def pieces(self, path: Path) -> list[Piece]:
        table = open_log(path, self.form.columns)
        roles, rows = find_roles(table, self.form), 0
        pieces: dict[int, Piece] = {}
        propensities = _Propensities(roles.propensity)
        for chunk in table.chunks():
            batch = self._batch(chunk, roles, propensities.read(chunk))
            for label, written in chunk.spellings(roles.action).items():
                self.spellings.setdefault(label, written)
            marks = np.stack([batch["key"].to_numpy(), self._content(chunk, batch, roles)])
            times = batch["time"].to_numpy()
            days = self.times.days(times) if roles.time else times
            for day in np.unique(days).tolist():
                own = np.flatnonzero(days == day)
                part = batch if len(own) == len(batch) else batch.take(own)
                check_arms(len(part["action"].indices.unique()), f"A day of {path}")
                first, last = int(times[own].min()), int(times[own].max())
                piece = pieces.setdefault(day, Piece(path, day, first, last))
                piece.first, piece.last = min(piece.first, first), max(piece.last, last)
                piece.rows += len(own)
                piece.blocks.append(self.spool.put(packed(part)))
                piece.marks.append(self.spool.put(marks[:, own]))
            rows += len(chunk)
        table.log_reading(rows)
        return [pieces[day] for day in sorted(pieces)]

    def _batch(self, chunk: Chunk, roles: Roles, propensity: Array) -> pa.RecordBatch:
        rows, zeros = len(chunk), np.zeros(len(chunk), np.int64)
        action = labels(chunk, roles.action, "an action")
        may_wait = self.form.rewards.window_hours is not None
        columns = {
            "key": read_ids(chunk, roles.id) if roles.id else zeros.view(np.uint64),
            "time": read_times(self.times, chunk, roles.time) if roles.time else zeros,
            "action": action,
            "reward": read_rewards(chunk, roles.reward, may_wait=may_wait),
            "propensity": propensity,
            "position": _text(chunk, roles.position),
            "available": pa.nulls(rows, pa.list_(pa.string())),
        }
        if roles.available:
            lists = read_lists(chunk, roles.available, self.form.columns.list_separator)
            _check_available(chunk, roles.available, lists, action)
            columns["available"] = lists
        names = (f"feature:{column.name}" for column in self.encoder.columns)
        return pa.record_batch(columns | dict(zip(names, self.encoder.prepare(chunk), strict=True)))

    def _content(self, chunk: Chunk, batch: pa.RecordBatch, roles: Roles) -> Array:
        """Of values, not of their spelling. A row that has an id may get its reward later."""
        names = ["time", "action", "propensity", "position", *([] if roles.id else ["reward"])]
        table = chunk.table
        tags = (_text(chunk, table.find(tag) if table.has(tag) else None) for tag in self.tags)
        columns = [*map(batch.column, names), *batch.columns[FIRST_FEATURE:], *tags]
        return hashing.combined(map(hashing.of_column, columns))


class _Propensities:
    """A file has one in every row, or in none."""

    def __init__(self, name: str | None) -> None:
        self._name, self._any = name, False
        self._gap: UsageError | None = None

    def read(self, chunk: Chunk) -> Array:
        if self._name is None:
            return np.full(len(chunk), np.nan)
        values, unread = chunk.try_numbers(self._name)
        if (bad := unread | (values < np.finfo(np.float32).tiny) | (values > 1)).any():
            problem = "is not a propensity, which is above 0 and at most 1. Correct it."
            raise chunk.fault(int(bad.argmax()), self._name, problem)
        if (gaps := np.isnan(values)).any() and not self._gap:
            problem = "is no propensity, and other rows have one. Fill it in, or delete the row."
            self._gap = chunk.fault(int(gaps.argmax()), self._name, problem)
        self._any |= not gaps.all()
        if self._gap and self._any:
            raise self._gap
        return values


def read_rewards(chunk: Chunk, name: str | None, *, may_wait: bool = False) -> Array:
    """Numbers, or true and false. NaN where one has yet to come."""
    if name is None:
        return np.full(len(chunk), np.nan)
    values, unread = chunk.try_numbers(name)
    if unread.any():
        words, rows = chunk.categories(name)
        truth = np.array([BOOLEANS.get(word.lower(), np.nan) for word in words])[rows]
        values, unread = np.where(unread, truth, values), unread & np.isnan(truth)
    if (bad := unread | (np.abs(values) > _LARGEST_REWARD)).any():
        problem = f"is not a reward, which is a number within ±{_LARGEST_REWARD:g}. Correct it."
        raise chunk.fault(int(bad.argmax()), name, problem)
    if not may_wait and (gaps := np.isnan(values)).any():
        problem = "is no reward. Fill it in, or delete the row."
        if chunk.table.settings.prefix == "columns.":
            problem += " If rewards come later, set rewards.window_hours."
        raise chunk.fault(int(gaps.argmax()), name, problem)
    return values


def read_times(times: Times, chunk: Chunk, name: str) -> Array:
    values = times.read(chunk, name)
    if (ahead := values > time.time() * 1e6 + _FURTHEST_DAYS_AHEAD * DAY).any():
        problem = f"is over {_FURTHEST_DAYS_AHEAD} days ahead, and would set the model's clock."
        raise chunk.fault(int(ahead.argmax()), name, f"{problem} Correct it.")
    return values


def read_ids(chunk: Chunk, name: str) -> Array:
    return hashing.of_column(labels(chunk, name, "an id"))


def labels(chunk: Chunk, name: str, what: str) -> pa.DictionaryArray:
    values, rows = chunk.categories(name)
    if "" in values:
        problem = f"is not {what}, and each row needs one. Fill it in, or delete the row."
        raise chunk.fault(int(np.argmax(rows == values.index(""))), name, problem)
    return coded(values, rows)


def check_arms(count: int, where: str) -> None:
    if count > MOST_ARMS:
        raise UsageError(
            f"{where} has over {MOST_ARMS:,} arms, which is the limit. Check columns.action, "
            "or narrow the candidates down before the bandit."
        )


def _text(chunk: Chunk, name: str | None) -> pa.DictionaryArray:
    return coded(*chunk.categories(name)) if name else coded([""], np.zeros(len(chunk), np.int32))


def _check_available(chunk: Chunk, name: str, lists: pa.Array, action: pa.Array) -> None:
    row = pc.list_parent_indices(lists).to_numpy()
    place = pc.index_in(lists.flatten(), action.dictionary).fill_null(-1).to_numpy()
    sound = lists.is_null().to_numpy(zero_copy_only=False).copy()
    sound[row[place == action.indices.to_numpy()[row]]] = True
    if not sound.all():
        first = int(sound.argmin())
        raise chunk.fault(
            first,
            name,
            f'lacks the row\'s action, "{action[first].as_py()}". '
            "Correct it, or set columns.list_separator.",
        )
