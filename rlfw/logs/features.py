"""Decides from a day's rows which columns are features, and on what scale."""

import dataclasses
import logging
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from rlfw.core.extensions import FeatureMap
from rlfw.core.types import Array
from rlfw.logs.screening import Outcomes
from rlfw.tables.encoder import FEWEST_FOR_A_PLACE, Column, Encoder
from rlfw.tables.profile import typed_name

FEATURE = "feature:"
"""Stands before a feature's name in a batch of rows."""
LIMIT = 10.0
"""In deviations. A wild cell then moves a linear model no more than a hundred others do."""

_FEWEST_ROWS = 30
_WILD = 30.0
_OFF_SCALE = 3.0
_MOST_GROWN_CATEGORIES = 500

_log = logging.getLogger(__name__)


def cells_of(batch: pa.RecordBatch, column: Column) -> pa.Array:
    name = FEATURE + column.name
    return batch[name] if name in batch.schema.names else column.gaps(len(batch))


class DaySample:
    """Some of a day's rows, as `LogReader` gives them."""

    def __init__(self, batches: Sequence[pa.RecordBatch]) -> None:
        self._batches = batches
        action, propensity, reward = (
            _as_numbers([batch[name] for batch in batches])
            for name in ("action", "propensity", "reward")
        )
        self._outcomes = Outcomes(action.astype(int), propensity, reward)

    def values(self, column: Column) -> Array:
        """Numbers or category codes, with NaN for a missing number."""
        return _as_numbers([cells_of(batch, column) for batch in self._batches])

    def leak(self, column: Column) -> str | None:
        return self._outcomes.reason(self.values(column), categories=column.kind == "category")

    def new_columns(self, known: Collection[str]) -> list[Column]:
        """Those that vary enough to be judged and scaled."""
        kinds = {pa.float64(): "number", pa.float32(): "boolean"}
        found = {
            name: Column(name, kinds.get(field.type, "category"), optional=True)  # type: ignore[arg-type]
            for batch in self._batches
            for field in batch.schema
            if (name := field.name.removeprefix(FEATURE)) != field.name and name not in known
        }
        return [
            dataclasses.replace(column, unseen=column.kind == "category")
            for _, column in sorted(found.items())
            if len(values := _present(self.values(column))) >= _FEWEST_ROWS and np.ptp(values)
        ]


def _as_numbers(parts: Sequence[pa.Array]) -> Array:
    if not pa.types.is_dictionary(parts[0].type):
        return np.concatenate([part.to_numpy() for part in parts])
    codes: Array = (
        pa.concat_arrays([part.cast(pa.string()) for part in parts])
        .dictionary_encode()
        .indices.to_numpy()
    )
    return codes


def _present(values: Array) -> Array:
    present: Array = values[~np.isnan(values)]
    return present


def rescaled(column: Column, values: Array) -> Column:
    """The column with the centre and scale of `values`, if its own are far off.

    Values that lie far from all the rest, such as 999999999 for an age, do not count.
    """
    if column.kind != "number" or len(values := _present(values)) < _FEWEST_ROWS:
        return column
    # Each value counts once, as many cells may have the same stand-in for "unknown".
    distinct = np.unique(values)
    if len(distinct) < 2:
        return column
    centre = np.quantile(distinct, 0.5, method="nearest")
    spread = np.quantile(np.abs(distinct[distinct != centre] - centre), 0.5, method="lower")
    usual = values[np.abs(values - centre) <= _WILD * spread]
    varying = np.sum(values != np.median(values))
    mean, deviation = float(usual.mean()), float(usual.std())
    near = abs(mean - column.mean) < _OFF_SCALE * column.deviation
    # A few cells that differ from the rest say little of the scale.
    narrower = deviation * _OFF_SCALE < column.deviation and varying >= _FEWEST_ROWS / 2
    if near and not narrower and deviation < _OFF_SCALE * column.deviation:
        return column
    return dataclasses.replace(column, mean=mean, deviation=deviation, limit=LIMIT)


def with_room(column: Column, counts: Mapping[str, int], spare: int | None) -> Column:
    """The column with places for the categories in `counts`, and unless `spare` is set, more."""
    if column.kind != "category":
        return column
    known = {"", *column.categories}
    needed = sum(count >= FEWEST_FOR_A_PLACE and v not in known for v, count in counts.items())
    size = len(column.categories) + needed
    fresh = not column.categories and not column.spare
    if fresh or (spare is None and column.spare < needed and size <= _MOST_GROWN_CATEGORIES):
        return dataclasses.replace(column, spare=needed + usual_spare(size, spare))
    return column


def usual_spare(categories: int, given: int | None) -> int:
    return min(64, max(8, categories // 2)) if given is None else given


def warn_left_out(name: str, reason: str) -> None:
    _log.warning(
        f"Column {name} is left out: {reason}. If it is a feature that is known before each "
        f"decision, make the model with columns.features=[{typed_name(name)},...]."
    )


def feature_map(old: Encoder, new: Encoder) -> FeatureMap:
    """Without features, a context is one 0."""
    places = {name: place for place, name in enumerate(old.features) if not name.endswith(" spare")}
    source = np.array([places.get(name, -1) for name in new.features] or [-1])
    scale, shift = np.ones(len(source)), np.zeros(len(source))
    before = {column.name: column for column in old.columns}
    for column, place in zip(new.columns, new.starts, strict=True):
        if column.kind == "number" and (was := before.get(column.name)):
            scale[place] = was.deviation / column.deviation
            shift[place] = (was.mean - column.mean) / column.deviation
    return FeatureMap(source, scale, shift)
