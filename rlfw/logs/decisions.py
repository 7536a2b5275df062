"""Reads a log's rows, checks them, and sets them aside by day.

They become Arrow batches with the columns `key`, `time`, `action`, `reward`, `propensity`,
`position`, `available` and `unit`, and then the features as `Column.read` gives them.
"""

import dataclasses
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError
from rlfw.core.state import Block
from rlfw.core.types import Array
from rlfw.logs import hashing
from rlfw.logs.case_variants import CaseVariants
from rlfw.logs.cells import check_arms, labels, read_ids, read_rewards, read_times
from rlfw.logs.features import FEATURE, cells_of
from rlfw.logs.new_columns import NewColumns
from rlfw.logs.overlap import fingerprints
from rlfw.logs.roles import Roles, find_roles, open_log
from rlfw.logs.schema import Schema
from rlfw.logs.settings import LogFormat
from rlfw.logs.spool import Spool, packed
from rlfw.tables.encoder import coded
from rlfw.tables.last_line import finished_chunks
from rlfw.tables.lists import read_lists
from rlfw.tables.table import Chunk
from rlfw.tables.times import Times

TOTALS = r"(?i)^((grand|sub)[ -]?)?(totals?|sum|summe|gesamt|average|\(?all\)?):?$"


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
    """For each block, `[3, rows]`: hashes of the rows' ids or else their `fingerprints`, hashes of
    their content, and their times."""

    def loaded_marks(self) -> Array:
        return np.concatenate([block.load() for block in self.marks], axis=1)


def turns(rows: Mapping[int, int]) -> dict[int, int]:
    """For each day of a file, given its rows, the day on which they take their turn.

    A file that is mostly of one day came then, with any late rows of earlier days. So one call on
    many such files learns them when a call a day would have.
    """
    main = next((day for day in rows if 2 * rows[day] > sum(rows.values())), min(rows))
    return {day: max(day, main) for day in rows}


class LogReader:
    def __init__(self, form: LogFormat, schema: Schema, times: Times, spool: Spool) -> None:
        self.form, self.schema, self.times, self.spool = form, schema, times, spool
        self.spellings: dict[str, str] = {}
        """How each action was first written."""
        self.unfinished: list[Path] = []
        """The files whose last row was left out."""
        self._variants = CaseVariants(schema.catalogue.known)
        self._new_columns = NewColumns(schema, form.columns)

    def pieces(self, path: Path) -> list[Piece]:
        table = open_log(path, self.form.columns)
        roles, rows = find_roles(table, self.form), 0
        pieces: dict[int, Piece] = {}
        propensities, totals = _Propensities(roles.propensity), _Totals(roles)
        known = {one.name: list(one.categories) for one in self.schema.encoder.columns}
        known[roles.action] = self._variants.labels
        for chunk in finished_chunks(table, known, left_out=self.unfinished.append):
            totals.check_words(chunk, self.schema.catalogue.known)
            batch = self.batch(chunk, roles)
            propensities.check(chunk, batch["propensity"].to_numpy())
            totals.check_sum(chunk, batch)
            for name, cells in self._new_columns.read(chunk).items():
                batch = batch.append_column(FEATURE + name, cells)
            marks = self._marks(chunk, batch, roles)
            batch = self._variants.merged(batch)
            _check_available(chunk, roles.available, batch["available"], batch["action"])
            for label, written in chunk.spellings(roles.action).items():
                self.spellings.setdefault(label, written)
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

    def batch(self, chunk: Chunk, roles: Roles) -> pa.RecordBatch:
        rows, zeros = len(chunk), np.zeros(len(chunk), np.int64)
        action = labels(chunk, roles.action, "an action")
        may_wait = self.form.rewards.window_hours is not None
        columns = {
            "key": read_ids(chunk, roles.id) if roles.id else zeros.view(np.uint64),
            "time": read_times(self.times, chunk, roles.time) if roles.time else zeros,
            "action": action,
            "reward": read_rewards(chunk, roles.reward, may_wait=may_wait),
            "propensity": _read_propensities(chunk, roles.propensity),
            "position": _text(chunk, roles.position),
            "available": pa.nulls(rows, pa.list_(pa.string())),
            "unit": _units(chunk, roles.unit) if roles.unit else zeros.view(np.uint64),
        }
        if roles.available:
            columns["available"] = read_lists(
                chunk, roles.available, self.form.columns.list_separator
            )
        former = [dataclasses.replace(one, optional=True) for one in self.schema.identity.columns]
        features = {one.name: one for one in (*former, *self.schema.encoder.columns)}
        return pa.record_batch(
            columns | {FEATURE + n: one.read(chunk) for n, one in features.items()}
        )

    def _marks(self, chunk: Chunk, batch: pa.RecordBatch, roles: Roles) -> Array:
        """Of values, not of their spelling. A row that has an id may get its reward later."""
        table, identity = chunk.table, self.schema.identity.columns
        tags = (
            _text(chunk, table.find(tag) if table.has(tag) else None) for tag in self.schema.tags
        )
        features = (column.prepare(cells_of(batch, column)) for column in identity)
        context = [*map(hashing.of_column, [*features, *tags])]
        when, action, *logged, reward = (
            hashing.of_column(batch[name])
            for name in ("time", "action", "propensity", "position", "reward")
        )
        if roles.id:
            content = hashing.combined([when, action, *logged, *context])
            return np.stack([batch["key"].to_numpy(), content, when])
        content = hashing.combined([when, action, *logged, reward, *context])
        arms = batch["action"]
        uncased = pa.DictionaryArray.from_arrays(arms.indices, pc.utf8_lower(arms.dictionary))
        rounded = pa.array(batch["propensity"].to_numpy().round(2))  # As another export may be.
        drawn = (uncased, rounded, batch["position"], _text(chunk, roles.version))
        decision = [*map(hashing.of_column, drawn)]
        return np.stack([fingerprints([when, *context], decision, reward), content, when])


class _Totals:
    """Refuses the row in which a spreadsheet adds up the others."""

    _PROBLEM = "looks like a row of totals, not a decision. Delete the row."

    def __init__(self, roles: Roles) -> None:
        self._roles, self._sum, self._terms = roles, 0.0, 0

    def check_words(self, chunk: Chunk, arms: Collection[str]) -> None:
        """In the actions, or in the first column, where that has no such category."""
        for name in (self._roles.action, chunk.table.names[0]):
            found = pc.match_substring_regex(cells := chunk.cells(name), TOTALS)
            if 0 < found.true_count <= max(1, len(chunk) / 1000) and len(chunk) > 5:
                row = pc.index(found, True).as_py()
                if name == self._roles.action and cells[row].as_py() not in arms:
                    raise chunk.fault(row, name, self._PROBLEM)
                if (
                    row == len(chunk) - 1
                    and name != self._roles.action
                    and "all" not in cells[row].as_py().lower()
                ):
                    raise chunk.fault(row, name, self._PROBLEM)

    def check_sum(self, chunk: Chunk, batch: pa.RecordBatch) -> None:
        """In any language, it has an action of its own and the sum of the rewards above it."""
        reward, action = (
            np.nan_to_num(batch["reward"].to_numpy()),
            batch["action"].indices.to_numpy(),
        )
        self._sum += reward[:-1].sum()
        self._terms += int(np.count_nonzero(reward[:-1]))
        is_sum = (
            self._terms >= 5 and self._sum and math.isclose(reward[-1], self._sum, rel_tol=1e-3)
        )
        if is_sum and action[-1] not in action[:-1]:
            raise chunk.fault(len(chunk) - 1, self._roles.action, self._PROBLEM)
        self._sum += reward[-1]


class _Propensities:
    """A file has one in every row, or in none."""

    def __init__(self, name: str | None) -> None:
        self._name, self._any = name, False
        self._gap: UsageError | None = None

    def check(self, chunk: Chunk, values: Array) -> None:
        if self._name is None:
            return
        if (gaps := np.isnan(values)).any() and not self._gap:
            problem = "is no propensity, and other rows have one. Fill it in, or delete the row."
            self._gap = chunk.fault(int(gaps.argmax()), self._name, problem)
        self._any |= not gaps.all()
        if self._gap and self._any:
            raise self._gap


def _read_propensities(chunk: Chunk, name: str | None) -> Array:
    if name is None:
        return np.full(len(chunk), np.nan)
    values, unread = chunk.try_numbers(name)
    if (bad := unread | (values < np.finfo(np.float32).tiny) | (values > 1)).any():
        problem = "is not a propensity, which is above 0 and at most 1. Correct it."
        raise chunk.fault(int(bad.argmax()), name, problem)
    return values


def _units(chunk: Chunk, name: str) -> Array:
    """0 for a row that names none."""
    return np.where(pc.binary_length(chunk.cells(name)), hashing.of_column(_text(chunk, name)), 0)


def _text(chunk: Chunk, name: str | None) -> pa.DictionaryArray:
    return coded(*chunk.categories(name)) if name else coded([""], np.zeros(len(chunk), np.int32))


def _check_available(chunk: Chunk, name: str | None, lists: pa.Array, action: pa.Array) -> None:
    if name is None:
        return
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
