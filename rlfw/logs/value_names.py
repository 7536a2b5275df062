"""The values of rows that a schema holds as names, and how they are erased with those rows.

These are its categories, and its features `tags=red` that the items of a request's list gave.
"""

import dataclasses
import itertools
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.logs.arms import ARM_PREFIX
from rlfw.logs.batches import TrainingBatch, cells_of
from rlfw.logs.schema import ERASED, Schema
from rlfw.tables.encoder import Column, Encoder, decoded


class ValueName(NamedTuple):
    column: str
    """Empty where the value is in the name of a feature."""
    value: str


def value_names(schema: Schema) -> set[ValueName]:
    names = [c.name for c in (*schema.encoder.columns, *schema.identity.columns) if c.optional]
    if all(column.optional for column in schema.identity.columns):  # It was made from events.
        names += [*schema.tags, *(n for n in schema.left_out if not n.startswith(ARM_PREFIX))]
    found = {ValueName(c.name, value) for c in schema.encoder.columns for value in c.categories}
    found |= {ValueName("", name) for name in names if "=" in name}
    return {name for name in found if not name.value.startswith(ERASED)}


def note_sources(schema: Schema, batch: TrainingBatch) -> None:
    """Records the last day of each name, and the unit that has had it if there is only one."""
    names = value_names(schema)
    sources = {name: source_of(schema, name) or (batch.day, None) for name in sorted(names)}
    for records, column in itertools.product(batch.record_batches(), schema.encoder.columns):
        for name, unit in _units_by_value(records, column):
            if name in names:
                day, owner = sources[name]
                sources[name] = max(day, batch.day), unit if owner in (None, unit) else 0
    schema.sources = {}
    for name, source in sources.items():
        schema.sources.setdefault(name.column, {})[name.value] = list(source)


def source_of(schema: Schema, name: ValueName) -> tuple[int, int | None] | None:
    source = schema.sources.get(name.column, {}).get(name.value)
    return None if source is None else (source[0], source[1])


def _units_by_value(records: pa.RecordBatch, column: Column) -> Iterator[tuple[ValueName, int]]:
    """Yields each value with its one unit, or with 0 if it has several."""
    cells, units = cells_of(records, column), records["unit"]
    if column.has_categories:
        if column.kind == "list":
            cells, units = cells.flatten(), units.take(pc.list_parent_indices(cells))
        groups = pa.table({"value": decoded(cells), "unit": units}).group_by("value")
        for row in groups.aggregate([("unit", "min"), ("unit", "max")]).to_pylist():
            unit = row["unit_min"] if row["unit_min"] == row["unit_max"] else 0
            yield ValueName(column.name, row["value"]), unit
    elif "=" in column.name and column.kind == "number":
        own = np.unique(units.to_numpy()[~np.isnan(cells.to_numpy())])
        if len(own):
            yield ValueName("", column.name), int(own[0]) if len(own) == 1 else 0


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
