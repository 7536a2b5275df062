"""Reads a table of arms: a label in each row, and any features."""

import logging
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from rlfw.core.errors import UsageError, listed
from rlfw.core.types import Array
from rlfw.logs import hashing
from rlfw.logs.cells import check_arms, labels
from rlfw.logs.settings import LogFormat
from rlfw.tables.encoder import Encoder
from rlfw.tables.source import normalised_text
from rlfw.tables.table import Chunk, Table
from rlfw.tables.times import Times

ARM_COLUMN = "arms: "
"""Stands before an arms file's column where it is listed among those of the logs."""
_USUAL_NAMES = ("action", "arm", "id", "label")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    labels: list[str]
    spellings: dict[str, str]
    """How each label was written."""
    days: Array | None = None
    """The day of each row, if the table has dates."""
    features: list[pa.Array] | None = None
    """As `Encoder.prepare` gives them. None if the table only names arms."""

    def on_day(self, pick: Callable[[list[int]], int] = max) -> list[str]:
        """The arms of its last day, or with `min` of its first."""
        if self.days is None:
            return self.labels
        return [self.labels[row] for row in np.flatnonzero(self.days == pick(self.days.tolist()))]


def open_arms(path: Path, form: LogFormat) -> Table:
    return Table(path, form.arms, names=["arm"] if form.arms.header == 0 else [])


def key_columns(table: Table, form: LogFormat) -> tuple[str, str | None]:
    """Those of the labels and of the dates."""
    given, dates = form.arms.label, form.arms.time
    in_file = table.encoding or table.source.format == "Parquet"
    time = table.find(dates, "arms.time") if dates and (in_file or table.has(dates)) else None
    for name in [given] if given else (form.columns.action, *_USUAL_NAMES):
        if table.has(name):
            return table.find(name), time
    raise UsageError(
        f"Which column of {table.path} has the arms' labels? It has {listed(table.names, 30)}. "
        "Set arms.label=NAME, or for a bare list of labels, arms.header=0."
    )


def read_listing(table: Table, form: LogFormat, encoder: Encoder, times: Times) -> Listing:
    label, time = key_columns(table, form)
    others = [name for name in table.names if name not in (label, time)]
    described = bool(encoder.columns and others)
    names, spellings = list[str](), dict[str, str]()
    days, features, met = [], [], set[int]()
    for chunk in table.chunks():
        column = labels(chunk, label, "a label")
        days.append(times.days(times.read(chunk, time)) if time else np.zeros(len(chunk), np.int64))
        _refuse_repeats(chunk, label, hashing.combined([hashing.of_column(column), days[-1]]), met)
        names += column.cast(pa.string()).to_pylist()
        spellings |= chunk.spellings(label)
        features.append(encoder.prepare(chunk) if described else [])
        check_arms(np.unique(np.concatenate(days), return_counts=True)[1].max(), str(table.path))
    if not names:
        raise UsageError(f"{table.path} lists no arms.")
    columns = [pa.concat_arrays(map(_plain, parts)) for parts in zip(*features, strict=True)]
    dates = np.concatenate(days) if time else None
    return Listing(names, spellings, dates, columns if described else None)


def listing_of(labels: Iterable[object], where: str) -> Listing:
    """As if they were read from a table."""
    spellings = {normalised_text(str(label)): str(label).strip() for label in labels}
    if not spellings or "" in spellings:
        raise UsageError(f"{where} must name one arm or more, and no label may be empty.")
    check_arms(len(spellings), where)
    return Listing(list(spellings), spellings)


def warn_of_idle_columns(
    table: Table, form: LogFormat, encoder: Encoder, left_out: Collection[str]
) -> None:
    known = {*key_columns(table, form), *map(str.casefold, form.arms.ignore)}
    known |= {column.name for column in encoder.columns}
    known |= {name for name in table.names if ARM_COLUMN + name in left_out}
    if others := [name for name in table.names if name not in known]:
        _log.warning(
            f"The model was made without these arm features, so it does not use {listed(others)} "
            f"of {table.path}. To use them, make a new model with --arms."
        )


def _refuse_repeats(chunk: Chunk, name: str, keys: Array, met: set[int]) -> None:
    for row, key in enumerate(keys.tolist()):
        if key in met:
            problem = "is listed twice. Delete one; for a file of several days, set arms.time."
            raise chunk.fault(row, name, problem)
        met.add(key)


def _plain(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()) if pa.types.is_dictionary(column.type) else column
