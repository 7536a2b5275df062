"""Encodes rows of Python values as `Encoder` does a table, but many times faster for a few."""

import functools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from rlfw.core.types import Array
from rlfw.tables.encoder import Column, Encoder
from rlfw.tables.source import normalised_text
from rlfw.tables.table import LARGEST, TRUTHS, Table


class _UnusualError(Exception):
    """A value needs the table reader, which either reads it or says what is wrong."""


def compact_row(encoder: Encoder, row: Mapping[str, object]) -> Array:
    """Returns one row as `Encoder.compact` does, and refuses what that refuses."""
    cells = {_column_name(key): value for key, value in row.items()}
    try:
        if len(cells) < len(row):
            raise _UnusualError
        values = [
            _value(encoder, one, cells.get(one.name) if one.optional else cells[one.name])
            for one in encoder.columns
        ]
        return _with_compounds(encoder, np.array([values], np.float32), [cells], lenient=False)
    except (_UnusualError, KeyError):
        return encoder.compact(next(Table.of([row], "The row").chunks()))


def compact_leniently(encoder: Encoder, rows: Sequence[Mapping[str, str | float]]) -> Array:
    """Returns compact rows. A cell that is absent, or not of its column's kind, is missing."""

    def value(column: Column, cell: str | float | None) -> float:
        try:
            return _value(encoder, column, cell)
        except _UnusualError:
            return float(_read_alone(column, cell, True)[0])

    values = [value(column, row.get(column.name)) for row in rows for column in encoder.columns]
    compact = np.array(values, np.float32).reshape(len(rows), len(encoder.columns))
    return _with_compounds(encoder, compact, rows, lenient=True)


def cell_text(cell: object) -> str:
    """Returns a value as a table's column of categories has it."""
    if isinstance(cell, str) or type(cell) is int:
        return normalised_text(str(cell))
    (chunk,) = Table.of({"cell": [cell]}, "The row").chunks()
    return chunk.categories("cell")[0][0]


def items_of(column: Column, cell: str) -> list[str]:
    """Returns the items of one cell of a column of lists."""
    (chunk,) = Table.of({column.name: [cell]}, "The row", lenient=True).chunks()
    return list(column.read(chunk).flatten().to_pylist())


def _with_compounds(
    encoder: Encoder, compact: Array, rows: Sequence[Mapping[str, object]], *, lenient: bool
) -> Array:
    if encoder.compact_width == len(encoder.columns):
        return compact

    def features(column: Column, cell: object) -> Array:
        if isinstance(cell, list) and all(isinstance(item, str | int) for item in cell):
            cell = tuple(cell)
        elif not isinstance(cell, str | int | float | None):
            raise _UnusualError
        return _read_alone(column, cell, lenient)[1:]

    compounds = [
        np.reshape([features(one, row.get(one.name)) for row in rows], (-1, len(one.features)))
        for one in encoder.columns
        if one.is_compound
    ]
    return np.hstack([compact, *compounds], dtype=np.float32)


@functools.lru_cache(maxsize=4096, typed=True)
def _read_alone(column: Column, cell: object, lenient: bool) -> Array:
    table = Table.of({column.name: [cell]}, "The row", lenient=lenient)
    compact: Array = Encoder([column]).compact(next(table.chunks()))[0]
    return compact


@functools.lru_cache(maxsize=8192, typed=True)
def _column_name(key: object) -> str:
    return " ".join(str(key).split()).casefold()


def _value(encoder: Encoder, column: Column, cell: object) -> float:
    if type(cell) is float and column.kind == "number" and abs(cell) <= LARGEST:
        return _scaled(column, cell)
    if column.is_compound:
        return 0.0
    if isinstance(cell, np.generic):
        # A short float is taken as a table spells it.
        cell = float(str(cell)) if isinstance(cell, np.float32 | np.float16) else _plain(cell)
    if cell is None or cell == "" or (isinstance(cell, float) and math.isnan(cell)):
        return math.nan
    if column.kind == "number":
        return _number(column, cell)
    if not isinstance(cell, str | int):
        raise _UnusualError
    text = normalised_text(cell) if isinstance(cell, str) else str(cell).lower()
    if column.kind == "category":
        return encoder.codes[column.name].get(text, column.bucket) if text else math.nan
    if (truth := TRUTHS.get(text.lower())) is None:
        raise _UnusualError
    return truth


def _plain(cell: np.generic) -> object:
    return cell.item() if isinstance(cell, np.bool_ | np.integer) else cell


def _number(column: Column, cell: object) -> float:
    if isinstance(cell, str) and cell.isascii() and cell.lstrip("-").replace(".", "", 1).isdigit():
        cell = math.inf if cell.startswith("--") else float(cell)
    if isinstance(cell, bool) or not isinstance(cell, int | float) or abs(cell) > LARGEST:
        raise _UnusualError
    return _scaled(column, cell)


def _scaled(column: Column, number: float) -> float:
    scaled, limit = (number - column.mean) / column.deviation, column.limit
    return scaled if -limit <= scaled <= limit else math.copysign(limit, scaled)
