"""Reads a log's rows, checks them, and partitions them by day.

The rows become Arrow record batches with the columns `key`, `time`, `action`, `reward`,
`propensity`, `position`, `available`, `unit`, `page`, `depth`, `slot_propensity` and `group`, and
then the features as `Column.read` gives them. Those of a log of events have the arms' features too.
"""

import dataclasses
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError
from rlfw.core.state import Block
from rlfw.core.types import Array
from rlfw.logs import hashing, screening
from rlfw.logs.batches import (
    FEATURE_PREFIX,
    OFFERED_FEATURES,
    OWN_FEATURES,
    ScratchFile,
    serialized,
)
from rlfw.logs.casing import ActionCasing
from rlfw.logs.columns import (
    Roles,
    find_roles,
    find_unit,
    labels,
    open_log,
    read_available,
    read_depths,
    read_groups,
    read_ids,
    read_propensities,
    read_rewards,
    read_times,
    read_units,
    reserved,
)
from rlfw.logs.events.table import EventTable
from rlfw.logs.overlap import fingerprints
from rlfw.logs.row_checks import PropensityCheck, TotalsCheck, check_available
from rlfw.logs.schema import Schema
from rlfw.logs.screening import warn_left_out
from rlfw.logs.settings import SLOT_PROPENSITY, ColumnSettings, LogFormat, check_arms
from rlfw.tables.encoder import Column
from rlfw.tables.last_line import finished_chunks
from rlfw.tables.profile import Profile
from rlfw.tables.table import Chunk, Table
from rlfw.tables.times import Times

TIME = re.compile(r"\b\d\d?:\d\d|^\d{1,4}([-/.])\w{1,9}\1\d{1,4}$")

CellReader = Callable[[Chunk, Mapping[str, Column]], Mapping[str, pa.Array]]
"""Reads more cells of a chunk, by name. It is told the features that are read anyway."""

_log = logging.getLogger(__name__)


@dataclass
class DayPartition:
    """The rows that one file has of one day. Without times, `day` and the times are all 0."""

    path: Path
    day: int
    first: int
    last: int
    has_ids: bool
    joined: bool
    """Whether the rows' rewards are final, as those of a log of events are."""
    rows: int = 0
    blocks: list[Block] = field(default_factory=list)
    hashes: list[Block] = field(default_factory=list)
    """For each block, `[3, rows]`: hashes of the rows' ids or else their `fingerprints`, hashes of
    their content, and their times."""

    def load_hashes(self) -> Array:
        return np.concatenate([block.load() for block in self.hashes], axis=1)


def arrival_days(rows: Mapping[int, int]) -> dict[int, int]:
    """Maps each day of a file to the day on which its rows are taken to have arrived.

    `rows` counts the file's rows by day. A file that is mostly of one day arrived on that day, with
    any late rows of earlier days. So one call on many such files learns the rows in the order that
    a call a day would have.
    """
    main = next((day for day in rows if 2 * rows[day] > sum(rows.values())), min(rows))
    return {day: max(day, main) for day in rows}


def read_records(
    chunk: Chunk,
    roles: Roles,
    features: Iterable[Column],
    form: LogFormat,
    times: Times,
    holdout_share: float = 0.0,
) -> pa.RecordBatch:
    """Reads and checks a chunk's rows, as the record batch that this module's docstring gives."""
    zeros, may_wait = np.zeros(len(chunk), np.int64), form.rewards.window_hours is not None
    action = labels(chunk, roles.action, "an action")
    units, pages = read_units(chunk, roles.unit), read_units(chunk, roles.page)
    columns = {
        "key": read_ids(chunk, roles.id) if roles.id else zeros.view(np.uint64),
        "time": read_times(times, chunk, roles.time) if roles.time else zeros,
        "action": action,
        "reward": read_rewards(chunk, roles.reward, may_wait=may_wait),
        "propensity": read_propensities(chunk, roles.propensity),
        "position": _text(chunk, roles.position),
        "available": read_available(chunk, roles.available, form.columns),
        "unit": units,
        "page": pages,
        "depth": read_depths(chunk, roles.depth, pages),
        SLOT_PROPENSITY: read_propensities(chunk, roles.slot_propensity),
        "group": read_groups(chunk, roles, units, holdout_share),
    }
    if isinstance(chunk.table, EventTable):
        columns |= {name: chunk.columns[f"_{name}"] for name in (OWN_FEATURES, OFFERED_FEATURES)}
    columns |= {FEATURE_PREFIX + column.name: column.read(chunk) for column in features}
    return pa.record_batch(columns)


class LogReader:
    """Reads the logs of one call into a scratch file."""

    def __init__(
        self,
        form: LogFormat,
        schema: Schema,
        times: Times,
        scratch: ScratchFile,
        until: str | None,
        also: Sequence[CellReader],
        holdout_share: float,
    ) -> None:
        self._until, self._also, self._holdout_share = until, also, holdout_share
        self.unit: str | None = None
        """The column of units, in the last file that had one."""
        self.form, self.schema, self.times, self.scratch = form, schema, times, scratch
        self.spellings: dict[str, str] = {}
        """How each action was first written."""
        self.unfinished: list[Path] = []
        """The files that may give more rows later, even if they do not change."""
        self.pending = self.late_rewards = 0
        """Counts from the logs of `rlfw daily serve`, which hold their own rewards."""
        self._known_arms = schema.arm_index.known
        self._casing = ActionCasing(self._known_arms)
        former = [dataclasses.replace(one, optional=True) for one in schema.identity.columns]
        self._features = {one.name: one for one in (*former, *schema.encoder.columns)}.values()
        self._new_columns = _NewColumns(schema, form.columns)

    def partitions(self, path: Path) -> list[DayPartition]:
        names = [one.name for one in self._features]
        table = open_log(path, self.form, self._until, names, self.schema.lists)
        roles, rows = find_roles(table, self.form), 0
        self.unit = roles.unit or self.unit
        partitions: dict[int, DayPartition] = {}
        has_ids, joined = roles.id is not None, isinstance(table, EventTable)
        for chunk, records, hashes in self._checked(table, roles):
            for label, written in chunk.spellings(roles.action).items():
                self.spellings.setdefault(label, written)
            times = records["time"].to_numpy()
            days = self.times.days(times) if roles.time else times
            for day in np.unique(days).tolist():
                own = np.flatnonzero(days == day)
                part = records if len(own) == len(records) else records.take(own)
                check_arms(len(part["action"].indices.unique()), f"A day of {path}")
                first, last = int(times[own].min()), int(times[own].max())
                partition = partitions.setdefault(
                    day, DayPartition(path, day, first, last, has_ids, joined)
                )
                partition.first = min(partition.first, first)
                partition.last = max(partition.last, last)
                partition.rows += len(own)
                partition.blocks.append(self.scratch.put(serialized(part)))
                partition.hashes.append(self.scratch.put(hashes[:, own]))
            rows += len(chunk)
        table.log_reading(rows)
        if isinstance(table, EventTable):
            self.pending += table.reading.pending
            self.late_rewards += table.reading.late_rewards
            self.unfinished += [path] if table.unfinished else []
        return [partitions[day] for day in sorted(partitions)]

    def _checked(self, table: Table, roles: Roles) -> Iterator[tuple[Chunk, pa.RecordBatch, Array]]:
        """Yields each chunk with its records and hashes.

        A program wrote a log of events, so it has no row of totals and no label in the wrong case.
        """
        propensities, totals = PropensityCheck(roles.propensity), TotalsCheck(roles)
        known = {one.name: list(one.categories) for one in self.schema.encoder.columns}
        known[roles.action], edited = self._casing.labels, not isinstance(table, EventTable)
        for chunk in finished_chunks(table, known, left_out=self.unfinished.append):
            if edited:
                totals.check_words(chunk, self._known_arms)
            records = read_records(
                chunk, roles, self._features, self.form, self.times, self._holdout_share
            )
            propensities.check(chunk, records["propensity"].to_numpy())
            for name, cells in self._new_columns.read(chunk).items():
                records = records.append_column(FEATURE_PREFIX + name, cells)
            for read in self._also:
                for name, cells in read(chunk, {one.name: one for one in self._features}).items():
                    records = records.append_column(name, cells)
            hashes = self._hashes(chunk, records, roles)
            if edited:
                totals.check_sum(chunk, records)
                records = self._casing.merged(records)
                check_available(chunk, roles.available, records["available"], records["action"])
            yield chunk, records, hashes

    def _hashes(self, chunk: Chunk, records: pa.RecordBatch, roles: Roles) -> Array:
        """Computes `DayPartition.hashes`, from the cells' values and not their spelling.

        The content of a row with an id leaves out its reward, which may be filled in later.
        """
        context = self._context_hashes(chunk, records, roles)
        when, action, *logged, reward = (
            hashing.of_column(records[name])
            for name in ("time", "action", "propensity", "position", "reward")
        )
        if roles.id:
            content = hashing.combined([when, action, *logged, *context])
            return np.stack([records["key"].to_numpy(), content, when])
        content = hashing.combined([when, action, *logged, reward, *context])
        arms = records["action"]
        uncased = pa.DictionaryArray.from_arrays(arms.indices, pc.utf8_lower(arms.dictionary))
        rounded = pa.array(records["propensity"].to_numpy().round(2))  # Another export may round.
        drawn = (uncased, rounded, records["position"], _text(chunk, roles.version))
        decision = [*map(hashing.of_column, drawn)]
        return np.stack([fingerprints([when, *context], decision, reward), content, when])

    def _context_hashes(self, chunk: Chunk, records: pa.RecordBatch, roles: Roles) -> list[Array]:
        """An event with an id needs none. Without one, its arms' features count as context."""
        of_events = isinstance(chunk.table, EventTable)
        if of_events and roles.id:
            return []
        tags = (_text(chunk, tag) for tag in self.schema.tags)
        columns = [*self.schema.identity_features(records), *tags]
        if of_events:
            columns.append(pc.binary_join(records[OFFERED_FEATURES], b"").cast(pa.string()))
        return [*map(hashing.of_column, columns)]


def _text(chunk: Chunk, name: str | None) -> pa.DictionaryArray:
    """Reads a column as text, or as empty cells if the table lacks it."""
    return Column(name or "", "category", optional=True).read(chunk)


class _NewColumns:
    """Reads the columns that a model has not seen before, and that may become features.

    A bad cell in such a column is only a warning, since nothing depends on the column yet.
    """

    def __init__(self, schema: Schema, settings: ColumnSettings) -> None:
        self._schema, self._settings = schema, settings
        self._kinds: dict[str, Column] = {}

    def read(self, chunk: Chunk) -> dict[str, pa.Array]:
        if self._settings.features is not None:
            return {}
        table, schema = chunk.table, self._schema
        names = [column.name for column in (*schema.encoder.columns, *schema.identity.columns)]
        names += [*schema.left_out, *self._settings.ignore, *reserved(table, self._settings)]
        known = {table.find(name) for name in names if table.has(name)}
        cells = {}
        for name in (name for name in table.names if name not in known):
            try:
                if column := self._kinds.get(name) or self._kind(chunk, name):
                    cells[name] = self._kinds.setdefault(name, column).read(chunk)
            except UsageError as error:
                _log.warning(f"The new column {name} is not used in these rows. {error}")
        return cells

    def _kind(self, chunk: Chunk, name: str) -> Column | None:
        cells = chunk.cells(name)
        if not (filled := np.flatnonzero(cells.to_numpy(zero_copy_only=False))).size:
            return None
        reason = screening.exclusion_reason(chunk, name)
        if screening.is_named_as_outcome(name) and not isinstance(chunk.table, EventTable):
            reason = screening.OUTCOME
        elif np.mean([bool(TIME.search(one)) for one in cells.take(filled[:9]).to_pylist()]) > 0.5:
            reason = screening.A_TIME
        elif name == find_unit(chunk.table, self._settings):
            reason = screening.UNIT
        if reason:
            warn_left_out(name, reason)
        else:
            profile = Profile(name, self._settings, categorical=screening.has_codes(chunk, name))
            profile.add(chunk)
            if column := profile.column(complete=False):
                return column
        if reason or screening.can_show_an_id(chunk):
            self._schema.left_out[name] = reason or screening.ID
        return None
