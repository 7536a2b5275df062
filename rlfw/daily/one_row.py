"""Encodes one row of plain Python values many times sooner than a table of one row would."""

import math
from collections.abc import Mapping

import numpy as np

from rlfw.core.types import Array
from rlfw.tables.encoder import Column, Encoder
from rlfw.tables.source import normalised_text
from rlfw.tables.table import BOOLEANS, LARGEST, Table


class _UnusualError(Exception):
    """Only a table can read the value, or say what is wrong with it."""


def compact_row(encoder: Encoder, row: Mapping[str, object]) -> Array:
    """`[1, columns]`, as `Encoder.compact` gives it."""
    cells = {" ".join(str(key).split()).casefold(): value for key, value in row.items()}
    try:
        if len(cells) < len(row):
            raise _UnusualError
        values = [
            _value(encoder, one, cells.get(one.name) if one.optional else cells[one.name])
            for one in encoder.columns
        ]
        return np.array([values], np.float32)
    except (_UnusualError, KeyError):
        return encoder.compact(next(Table.of([row], "The row").chunks()))


def _value(encoder: Encoder, column: Column, cell: object) -> float:
    if isinstance(cell, np.float32 | np.float16):
        cell = float(str(cell))  # As a table spells it.
    elif isinstance(cell, np.bool_ | np.integer):
        cell = cell.item()
    if cell is None or cell == "" or (isinstance(cell, float) and math.isnan(cell)):
        return math.nan
    if column.kind == "number":
        return _number(column, cell)
    if not isinstance(cell, str | int):
        raise _UnusualError
    text = normalised_text(cell) if isinstance(cell, str) else str(cell).lower()
    if column.kind == "boolean":
        return (BOOLEANS | {"0": 0.0, "1": 1.0})[text.lower()]
    return encoder.codes[column.name].get(text, column.bucket) if text else math.nan


def _number(column: Column, cell: object) -> float:
    if isinstance(cell, str) and cell.isascii() and cell.lstrip("-").replace(".", "", 1).isdigit():
        cell = math.inf if cell.startswith("--") else float(cell)
    if isinstance(cell, bool) or not isinstance(cell, int | float) or abs(cell) > LARGEST:
        raise _UnusualError
    return max(-column.limit, min(column.limit, (cell - column.mean) / column.deviation))
