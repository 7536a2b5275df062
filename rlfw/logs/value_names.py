"""The values of rows that a schema holds as names, and how they are erased with those rows.

These are its categories, and the names of features that requests gave: `tags=red` for the item of
a list, or the key of a mapping of numbers.
"""

import dataclasses
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.types import Array
from rlfw.logs.arms import ARM_PREFIX
from rlfw.logs.batches import TrainingBatch, cells_of
from rlfw.logs.columns import read_units
from rlfw.logs.schema import ERASED, Schema
from rlfw.tables.encoder import Column, Encoder, decoded
from rlfw.tables.table import Table

_FEW_UNITS = 3
"""A name that no more units have had counts as each one's own."""


class ValueName(NamedTuple):
    column: str
    """Empty where the value is in the name of a feature."""
    value: str


class Source(NamedTuple):
    """Where a name has been seen."""

    day: int | None = None
    """The last day that had it, or None for a sample of contexts."""
    units: Sequence[int] | None = ()
    """The hashes of the few units that have had it, or None once it is common.

    Each row without a unit counts as one more, with the hash 0.
    """

    def seen(self, day: int | None, units: Sequence[int]) -> "Source":
        last = max((one for one in (self.day, day) if one is not None), default=None)
        if self.units is None:
            return Source(last, None)
        known = [*self.units, *(unit for unit in units if not unit or unit not in self.units)]
        return Source(last, sorted(known) if len(known) <= _FEW_UNITS else None)


def value_names(schema: Schema) -> set[ValueName]:
    columns = [c for c in (*schema.encoder.columns, *schema.identity.columns) if c.optional]
    names = [column.name for column in columns if "=" in column.name]
    if all(column.optional for column in schema.identity.columns):  # It was made from events.
        others = (*schema.tags, *(n for n in schema.left_out if not n.startswith(ARM_PREFIX)))
        names += [name for name in others if "=" in name]
        names += [column.name for column in columns if column.kind in ("number", "boolean")]
    found = {ValueName(c.name, value) for c in schema.encoder.columns for value in c.categories}
    found |= {ValueName("", name) for name in names}
    return {name for name in found if not name.value.startswith(ERASED)}


def note_sources(schema: Schema, batch: TrainingBatch) -> None:
    """Records the last day of each name, and the units that have had a rare one."""
    parts = itertools.product(batch.record_batches(), schema.encoder.columns)
    cells = ((column, cells_of(records, column), records["unit"]) for records, column in parts)
    _note(schema, batch.day, cells)


def note_sample(schema: Schema, table: Table, unit: str | None) -> None:
    """Does so for the sample of contexts from which a schema was made."""
    columns = [column for column in schema.encoder.columns if column.has_categories]
    chunks = ((chunk, pa.array(read_units(chunk, unit))) for chunk in table.chunks())
    _note(schema, None, ((one, one.read(c), units) for c, units in chunks for one in columns))


def _note(
    schema: Schema, day: int | None, parts: Iterable[tuple[Column, pa.Array, pa.Array]]
) -> None:
    names = sorted(value_names(schema))
    sources = {name: source_of(schema, name) or Source(day) for name in names}
    for column, cells, units in parts:
        if column.has_categories:
            found = _units_by_category(column, cells, units)
        elif (name := ValueName("", column.name)) in sources:
            filled = units.to_numpy()[~np.isnan(cells.to_numpy())]
            found = {name: _first_few(filled)} if len(filled) else {}
        else:
            continue
        for name in found.keys() & sources.keys():
            sources[name] = sources[name].seen(day, found[name])
    schema.sources = {}
    for name, source in sources.items():
        units = None if source.units is None else list(source.units)
        schema.sources.setdefault(name.column, {})[name.value] = [source.day, units]


def source_of(schema: Schema, name: ValueName) -> Source | None:
    source = schema.sources.get(name.column, {}).get(name.value)
    return None if source is None else Source(*source)


def _units_by_category(
    column: Column, cells: pa.Array, units: pa.Array
) -> dict[ValueName, list[int]]:
    if column.kind == "list":
        cells, units = cells.flatten(), units.take(pc.list_parent_indices(cells))
    groups = pa.table({"value": decoded(cells), "unit": units}).group_by("value")
    table = groups.aggregate([("unit", "list")])
    rows = zip(table["value"].to_pylist(), table["unit_list"], strict=True)
    return {ValueName(column.name, value): _first_few(own.values.to_numpy()) for value, own in rows}


def _first_few(units: Array) -> list[int]:
    """Returns the distinct units, and a 0 for each row without one, up to one more than a few."""
    found = [0] * min(int(np.sum(units == 0)), _FEW_UNITS + 1)
    units = units[units != 0]
    while len(units) and len(found) <= _FEW_UNITS:
        found.append(int(units[0]))
        units = units[units != units[0]]
    return found


def erase(schema: Schema, names: Collection[ValueName]) -> None:
    """Puts placeholders in their place. Their features stay, and no row can set them any more."""
    taken = {column.name for column in (*schema.encoder.columns, *schema.identity.columns)}
    free = _placeholders({*taken, *schema.tags})
    renamed = {name.value: next(free) for name in sorted(names) if not name.column}

    def without_names(column: Column) -> Column:
        free = _placeholders({*column.categories})
        kept = (next(free) if (column.name, one) in names else one for one in column.categories)
        name = renamed.get(column.name, column.name)
        return dataclasses.replace(column, name=name, categories=tuple(kept))

    schema.encoder, schema.identity = (
        Encoder([*map(without_names, one.columns)]) for one in (schema.encoder, schema.identity)
    )
    schema.tags = [renamed.get(name, name) for name in schema.tags]
    schema.unverified = [name for name in schema.unverified if name not in renamed]
    schema.left_out = {name: why for name, why in schema.left_out.items() if name not in renamed}
    schema.sources = {
        column: {value: one for value, one in own.items() if (column, value) not in names}
        for column, own in schema.sources.items()
    }


def _placeholders(taken: Collection[str]) -> Iterator[str]:
    return (name for n in itertools.count(1) if (name := f"{ERASED}{n})") not in taken)
