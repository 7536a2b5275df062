"""Makes a schema from the first rows that a team gives, and says what it took each column for."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rlfw.core.errors import UsageError, counted, listed
from rlfw.offline.encoder import Column, Encoder
from rlfw.offline.fitting import checked_encoder, fit_columns
from rlfw.offline.logs.arms_files import key_columns, open_arms
from rlfw.offline.logs.catalogue import Catalogue
from rlfw.offline.logs.decisions import check_arms, labels
from rlfw.offline.logs.first_day import first_logs
from rlfw.offline.logs.roles import find_roles, open_log, reserved
from rlfw.offline.logs.schema import Schema
from rlfw.offline.logs.settings import ColumnSettings, LogFormat
from rlfw.offline.profile import typed_name
from rlfw.offline.settings import FeatureSettings
from rlfw.offline.table import Chunk, Table
from rlfw.offline.times import Times

_FEW_ROWS = 30
_TIME = re.compile(r"\b\d\d?:\d\d|^\d{1,4}([-/.])\w{1,9}\1\d{1,4}$")
_PROPENSITY = re.compile(r"propens|pscore|(^|[\W_])prob(ability)?$")

_log = logging.getLogger(__name__)


class Finding(NamedTuple):
    column: str
    taken_for: str


@dataclass(frozen=True)
class Inferred:
    schema: Schema
    findings: list[Finding]


def from_sample(path: Path, arms: Sequence[Path], form: LogFormat) -> Inferred:
    table = open_log(path, form.columns)
    return _inferred(table, table.chunks(), arms, form)


def from_logs(
    logs: Sequence[Path], arms: Sequence[Path], form: LogFormat, times: Times
) -> Inferred:
    """From the first day alone, so that the model does not depend on how many were given."""
    tables, last_day = first_logs(logs, form, times)
    actions, names = set[str](), tables[0].names

    def chunks(table: Table) -> Iterator[Chunk]:
        roles = find_roles(table, form)
        for chunk in table.chunks():
            if roles.time:
                early = times.days(times.read(chunk, roles.time)) <= last_day
                chunk = chunk if early.all() else chunk.take(np.flatnonzero(early))
            if len(chunk):
                actions.update(labels(chunk, roles.action, "an action").dictionary.to_pylist())
                check_arms(len(actions), f"The first day of {table.path}")
                if table.names != names:
                    gaps = pa.repeat("", len(chunk))
                    chunk = Chunk(
                        table, chunk.lines, {n: chunk.columns.get(n, gaps) for n in names}
                    )
                yield chunk

    inferred = _inferred(tables[0], itertools.chain(*map(chunks, tables)), arms, form)
    inferred.schema.catalogue.meet(sorted(actions), last_day)
    if listing := inferred.schema.read_arms(arms[:1], form, times, None):
        inferred.schema.catalogue.relist(listing.on_day(min))
    return inferred


def _inferred(
    table: Table,
    chunks: Iterable[Chunk],
    arms: Sequence[Path],
    form: LogFormat,
) -> Inferred:
    settings = form.columns
    others = _not_features(table, settings)
    encoder, rows = _fit(table, settings, others, chunks, settings.spare_categories)
    if encoder.columns and rows < _FEW_ROWS:
        _log.warning(
            f"The columns' kinds and scales come from only {counted(rows, 'row')}, and stay as "
            "they are. rlfw daily init can take them from a larger sample."
        )
    findings = _findings(table, encoder, others, str)
    dates = _warn_of_unnamed_roles(table, settings, others)
    used = {*others, *dates, *(column.name for column in encoder.columns)}

    arm_encoder = Encoder([])
    if arms:
        listing = open_arms(arms[0], form)
        label, time = key_columns(listing, form)
        keys = {label: "label"} | ({time: "time"} if time else {})
        keys |= {listing.find(name, "arms.ignore"): "ignored" for name in form.arms.ignore}
        arm_encoder, _ = _fit(listing, form.arms, keys, None, settings.spare_categories)
        findings += _findings(listing, arm_encoder, keys, "arms: {}".format)
    schema = Schema(encoder, sorted(set(table.names) - used), Catalogue(arm_encoder))
    return Inferred(schema, findings)


def _not_features(table: Table, settings: ColumnSettings) -> dict[str, str]:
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
    def with_room(column: Column) -> Column:
        if column.kind == "category":
            usual = min(64, max(8, len(column.categories) // 2))
            return dataclasses.replace(column, spare=usual if spare is None else spare)
        if column.kind == "number" and not column.deviation:  # It may vary on later days.
            return dataclasses.replace(column, deviation=max(1.0, abs(column.mean)))
        return column

    columns, rows = fit_columns(table, settings, list(without), chunks, complete=False)
    return checked_encoder(table, [*map(with_room, columns)], settings.prefix), rows


def _findings(
    table: Table, encoder: Encoder, others: dict[str, str], titled: Callable[[str], str]
) -> list[Finding]:
    kinds = {column.name: _kind(column) for column in encoder.columns} | others
    return [Finding(titled(name), kinds.get(name, "left out")) for name in table.names]


def _kind(column: Column) -> str:
    if column.kind == "number":
        return f"feature: number, centre {column.mean:.4g}, scale {column.deviation:.4g}"
    if column.kind == "boolean":
        return "feature: boolean"
    shown = listed([category[:20] for category in column.categories], 4)
    return f"feature: categories, {len(column.categories):,} so far ({shown})"


def _warn_of_unnamed_roles(
    table: Table, settings: ColumnSettings, others: dict[str, str]
) -> list[str]:
    """Returns the columns that hold times, whose spelling must not tell rows apart."""
    first = next(table.chunks())
    rest = [name for name in table.names if name not in others]
    dates = [name for name in rest if _TIME.search(first.cells(name)[0].as_py())]
    guesses = {
        "time": dates,
        "propensity": list(filter(_PROPENSITY.search, rest)),
        "position": [name for name in rest if name in ("position", "slot", "rank")],
        "available": [name for name in rest if name in ("available", "candidates")],
    }
    for role, names in guesses.items():
        if names and role not in others.values():
            _log.warning(
                f"Column {names[0]} may be the {role} column. "
                f"If it is, set columns.{role}={typed_name(names[0])}."
            )
    return dates
