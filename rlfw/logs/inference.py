"""Infers a new model's schema from its first rows, and reports what each column was taken for."""

import dataclasses
import itertools
import logging
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rlfw.core.errors import UsageError, counted, listed
from rlfw.logs import arm_features, screening
from rlfw.logs.arms import ARM_PREFIX, ArmIndex, ArmsTable
from rlfw.logs.casing import ActionCasing
from rlfw.logs.columns import (
    find_roles,
    find_unit,
    labels,
    open_contexts,
    open_log,
    read_times,
    reserved,
)
from rlfw.logs.events.table import ROLE_COLUMNS, EventTable
from rlfw.logs.files import LogFiles
from rlfw.logs.reader import TIME, arrival_days, read_records
from rlfw.logs.row_checks import TOTALS
from rlfw.logs.schema import CLIP_DEVIATIONS, Schema, for_later_days, rescaled
from rlfw.logs.screening import DaySample, warn_left_out
from rlfw.logs.settings import ColumnSettings, LogFormat, check_arms
from rlfw.logs.value_names import note_sample
from rlfw.tables.encoder import FURTHEST, Column, Encoder
from rlfw.tables.fitting import checked_encoder, fit_columns
from rlfw.tables.last_line import finished_chunks
from rlfw.tables.profile import typed_name
from rlfw.tables.settings import FeatureSettings
from rlfw.tables.table import Chunk, Table
from rlfw.tables.times import Times

_FEW_ROWS = 30
# First days with less than this share of a usual day's rows are too few to be the sample.
_STUB = 0.1

_log = logging.getLogger(__name__)


class AllPendingError(UsageError):
    """The service's log has no row yet but those that wait for rewards."""

    def __init__(self, rows: int) -> None:
        super().__init__(
            f"The reward windows of {counted(rows, 'row')} are still open. Wait for them to "
            "close, or once all rewards up to some time have come, say so with --until TIME."
        )
        self.rows = rows


class Finding(NamedTuple):
    """What one column was taken for, in words for the user."""

    column: str
    taken_for: str


def from_sample(path: Path, arms: Sequence[Path], form: LogFormat) -> tuple[Schema, list[Finding]]:
    """Infers a schema from a sample of contexts, as `init` does."""
    table = open_contexts(path, form.columns)
    if form.columns.available:
        table.find(form.columns.available, "columns.available")
    schema, findings = _infer(table, table.chunks(), arms, form, None)
    unit = schema.unit_under(form.columns)
    note_sample(schema, table, table.find(unit) if unit and table.has(unit) else None)
    return schema, findings


def from_logs(files: LogFiles, form: LogFormat, times: Times) -> tuple[Schema, list[Finding]]:
    """Infers a schema from the logs' first day alone, so that later days cannot change it."""
    tables, last_day = _first_logs(files, form, times)
    actions, names, arms = Counter[str](), tables[0].names, files.arms

    def chunks(table: Table) -> Iterator[Chunk]:
        roles = find_roles(table, form)
        for chunk in finished_chunks(table):
            if roles.time:
                early = times.days(times.read(chunk, roles.time)) <= last_day
                chunk = chunk if early.all() else chunk.take(np.flatnonzero(early))
            if len(chunk):
                taken = labels(chunk, roles.action, "an action")
                rows = np.bincount(taken.indices.to_numpy()).tolist()
                actions.update(dict(zip(taken.dictionary.to_pylist(), rows, strict=True)))
                if not isinstance(table, EventTable):
                    check_arms(len(actions), f"The first day of {table.path}")
                if table.names != names:
                    gaps = dict.fromkeys(names, pa.repeat("", len(chunk)))
                    chunk = Chunk(table, chunk.lines, gaps | dict(chunk.columns))
                yield chunk

    first_rows = itertools.chain(*map(chunks, tables))
    schema, findings = _infer(tables[0], first_rows, arms, form, times)
    if arm_list := schema.read_arms(arms[:1], form, times, None):
        schema.arm_index.set_listed(arm_list.on_day(min))
    elif isinstance(tables[0], EventTable):
        schema.arm_index.note_logged(sorted(actions), last_day)
    else:
        casing = ActionCasing((), quiet=True)
        logged = {casing.arm_of(label) for label, _ in actions.most_common()}
        schema.arm_index.note_logged(sorted(a for a in logged if not re.match(TOTALS, a)), last_day)
    return schema, findings


def _infer(
    table: Table,
    chunks: Iterable[Chunk],
    arms: Sequence[Path],
    form: LogFormat,
    times: Times | None,
) -> tuple[Schema, list[Finding]]:
    """Infers a schema from `chunks`, which are a log's rows, or without `times` only contexts."""
    settings, chunks, sample = form.columns, iter(chunks), screening.Reservoir[Chunk]()
    others, first = _not_features(table, settings), next(chunks, None)
    if first is None:
        raise UsageError(f"{table.path} has no rows below its header.")
    rest = [name for name in table.names if name not in others] if settings.features is None else []
    of_events = isinstance(table, EventTable)
    may_leak = (bool(times) or table.has(settings.reward)) and not of_events
    left_out = _excluded_columns(first, rest, settings)
    named = (name for name in rest if may_leak and screening.is_named_as_outcome(name))
    outcomes = {name: screening.OUTCOME for name in named if name not in settings.categorical}
    codes = [name for name in rest if name not in left_out and screening.has_codes(first, name)]
    fitted = dataclasses.replace(settings, categorical=(*settings.categorical, *codes))
    chunks = sample.sampling(itertools.chain([first], chunks))
    encoder, rows = _fit(
        table, fitted, others | left_out | outcomes, chunks, settings.spare_categories
    )
    if encoder.columns and rows < _FEW_ROWS:
        _log.warning(
            f"The columns' kinds come from only {counted(rows, 'row')}, and stay as they are. "
            "rlfw daily init can take them from a larger sample."
        )
    columns = [_robust(column, sample.parts) for column in encoder.columns]
    columns = [dataclasses.replace(column, optional=of_events) for column in columns]
    if times and may_leak and rest:
        outcomes |= _leaks(columns, sample.parts, form, times)
    for name, reason in outcomes.items():
        warn_left_out(name, left_out.setdefault(name, reason))
    encoder = Encoder([column for column in columns if column.name not in left_out])
    kinds = {name: f"left out: {reason}" for name, reason in left_out.items()}
    if form.sign < 0:
        kinds |= {name: "cost, to be lowered" for name, role in others.items() if role == "reward"}
    findings = _findings(table, encoder, others | kinds)
    dates = _warn_of_unnamed_roles(table, settings, others)
    names = [column.name for column in encoder.columns]
    # What follows a decision may be corrected later, and so must not tell rows apart.
    tags = sorted(set(table.names) - {*others, *dates, *names, *outcomes})
    filled = _filled(first, tags) if screening.can_show_an_id(first) else []
    times_of_rows = (name for name in dates if name not in names)
    left_out = (
        dict.fromkeys(filled, screening.ID)
        | dict.fromkeys(times_of_rows, screening.A_TIME)
        | left_out
    )

    identity = Encoder(
        [dataclasses.replace(one, limit=FURTHEST, categories=()) for one in encoder.columns]
    )
    unverified = names if may_leak and rest else []
    schema = Schema(encoder, identity, tags, ArmIndex(Encoder([])), left_out, unverified)
    if settings.unit == "auto":
        schema.unit = find_unit(table, settings)
    if arms:
        findings += _add_arm_features(schema, ArmsTable.open(arms[0], form), form)
    elif of_events:
        findings += _add_events_arm_features(schema, sample.parts, form)
    return schema, findings


def _add_events_arm_features(
    schema: Schema, sample: Sequence[Chunk], form: LogFormat
) -> list[Finding]:
    events = (chunk.columns for chunk in sample if isinstance(chunk.table, EventTable))
    offers = ((cells["_available"], cells["_offered_features"]) for cells in events)
    schema.fit_arms(arm_features.variants(offers), form)
    return [Finding(ARM_PREFIX + one.name, _kind(one)) for one in schema.arm_index.encoder.columns]


def _add_arm_features(schema: Schema, arms: ArmsTable, form: LogFormat) -> list[Finding]:
    """Gives a new schema the features of an arms file, and returns the findings on its columns."""
    table, keys = arms.table, {arms.label: "label"}
    if arms.time:
        keys[arms.time] = "time"
    keys |= {table.find(name, "arms.ignore"): "ignored" for name in form.arms.ignore}
    encoder, _ = _fit(table, form.arms, keys, None, form.columns.spare_categories)
    schema.arm_index = ArmIndex(encoder)
    unused = set(table.names) - {*keys, *(column.name for column in encoder.columns)}
    for name in _filled(next(table.chunks()), unused):
        schema.left_out[ARM_PREFIX + name] = screening.ID
    return _findings(table, encoder, keys, ARM_PREFIX)


def _filled(chunk: Chunk, names: Iterable[str]) -> list[str]:
    """Returns the columns among `names` that have a value in the chunk's first rows."""
    return [name for name in sorted(names) if any(chunk.cells(name)[:100].to_pylist())]


def _excluded_columns(
    first: Chunk, names: Sequence[str], settings: ColumnSettings
) -> dict[str, str]:
    """Maps the columns among `names` that are plainly not features to the reason."""
    wanted = {first.table.find(name, "columns.categorical") for name in settings.categorical}
    named = settings.unit != "auto" and not first.table.has(settings.unit or "")
    unit, reasons = None if named else find_unit(first.table, settings), {}
    for name in (name for name in names if name not in wanted):
        if name == unit:
            reasons[name] = screening.UNIT
        elif reason := screening.exclusion_reason(first, name):
            warn_left_out(name, reasons.setdefault(name, reason))
    return reasons


def _robust(column: Column, sample: Sequence[Chunk]) -> Column:
    """Rescales a numeric column without its outliers, and clips it."""
    if column.kind != "number":
        return column
    values = np.concatenate([chunk.numbers(column.name) for chunk in sample])
    return dataclasses.replace(rescaled(column, values), limit=CLIP_DEVIATIONS)


def _leaks(
    columns: Sequence[Column], sample: Sequence[Chunk], form: LogFormat, times: Times
) -> dict[str, str]:
    """Maps each column that leaks the decision's outcome to the reason."""
    features = [dataclasses.replace(column, optional=True) for column in columns]
    roles = {table: find_roles(table, form) for table in {chunk.table for chunk in sample}}
    rows = DaySample([read_records(one, roles[one.table], features, form, times) for one in sample])
    return {column.name: reason for column in columns if (reason := rows.leak(column))}


def _not_features(table: Table, settings: ColumnSettings) -> dict[str, str]:
    """Maps the columns that the settings keep from being features to what they are."""
    others = {table.find(name, "columns.ignore"): "ignored" for name in settings.ignore}
    others |= reserved(table, settings)
    if settings.features is None:
        return others
    features = {table.find(name, "columns.features") for name in settings.features}
    if both := sorted(features & others.keys()):
        raise UsageError(f"columns.features has {both[0]}, which is {others[both[0]]}.")
    return {name: "ignored" for name in table.names if name not in features} | others


def _fit(
    table: Table,
    settings: FeatureSettings,
    without: Iterable[str],
    chunks: Iterable[Chunk] | None,
    spare: int | None,
) -> tuple[Encoder, int]:
    columns, rows = fit_columns(table, settings, list(without), chunks, complete=False)
    columns = [for_later_days(column, spare) for column in columns]
    return checked_encoder(table, columns, settings.prefix), rows


def _findings(
    table: Table, encoder: Encoder, others: dict[str, str], prefix: str = ""
) -> list[Finding]:
    kinds = {column.name: _kind(column) for column in encoder.columns} | others
    hidden = ROLE_COLUMNS if isinstance(table, EventTable) else ()
    names = (name for name in table.names if name not in hidden)
    return [Finding(prefix + name, kinds.get(name, "left out")) for name in names]


def _kind(column: Column) -> str:
    if column.kind == "number":
        return f"feature: number, centre {column.mean:.4g}, scale {column.deviation:.4g}"
    if column.kind == "boolean":
        return "feature: boolean"
    if column.kind == "text":
        return "feature: text, as hashed words"
    shown = listed([category[:20] for category in column.categories], 4)
    what = "lists of items" if column.kind == "list" else "categories"
    return f"feature: {what}, {len(column.categories):,} so far ({shown})"


def _warn_of_unnamed_roles(
    table: Table, settings: ColumnSettings, others: dict[str, str]
) -> list[str]:
    """Warns of columns that look like a role which no setting names.

    Returns the columns that hold times, whose spelling must not tell rows apart.
    """
    first = next(table.chunks())
    rest = [name for name in table.names if name not in others]
    dates = [name for name in rest if TIME.search(first.cells(name)[0].as_py())]
    slots = filter(screening.POSITION.fullmatch, rest)
    guesses = {
        "time": dates,
        "propensity": list(filter(screening.PROPENSITY.fullmatch, rest)),
        "position": [name for name in slots if screening.exclusion_reason(first, name)],
        "available": [name for name in rest if name in ("available", "candidates")],
    }
    for role, names in guesses.items():
        if names and role not in others.values() and not isinstance(table, EventTable):
            _log.warning(
                f"Column {names[0]} may be the {role} column. "
                f"If it is, set columns.{role}={typed_name(names[0])}."
            )
    return dates


class _Span(NamedTuple):
    arrival: int
    first: int
    last: int
    rows: Counter[int]
    path: Path


def _first_logs(files: LogFiles, form: LogFormat, times: Times) -> tuple[list[Table], int]:
    """Returns the files that are learned first, and the last day that belongs to the sample.

    A file that overlaps another in time is left out: as a copy, it would make ids look repeated.
    """
    spans, pending = [], 0
    for path in files.logs:
        table = open_log(path, form, files.until)
        pending += table.reading.pending if isinstance(table, EventTable) else 0
        name, rows, ends = find_roles(table, form).time, Counter[int](), []
        for chunk in finished_chunks(table):
            if name is None:
                return [table], 0
            values = read_times(times, chunk, name)
            days, counts = np.unique(times.days(values), return_counts=True)
            rows.update(dict(zip(days.tolist(), counts.tolist(), strict=True)))
            ends += [int(values.min()), int(values.max())]
        if rows:
            spans.append(_Span(min(arrival_days(rows).values()), min(ends), max(ends), rows, path))
    if not spans and pending:
        raise AllPendingError(pending)
    if not spans:
        raise UsageError(f"There are no rows in {listed([*map(str, files.logs)]) or 'the logs'}.")
    taken, day = _first_spans(sorted(spans, key=lambda span: span[:2]))
    return [open_log(span.path, form, files.until) for span in taken], day


def _first_spans(spans: Sequence[_Span]) -> tuple[list[_Span], int]:
    taken = [spans[0]]
    for span in spans:
        if span.arrival == taken[0].arrival and span.first > taken[-1].last:
            taken.append(span)
    rows, day = sum((span.rows for span in taken), Counter[int]()), taken[0].arrival
    while later := sorted(other for other in rows if other > day):
        so_far = rows.total() - sum(rows[other] for other in later)
        if so_far >= _STUB * statistics.median_high(rows[other] for other in later):
            break
        day = later[0]
    return taken, day
