"""Removes rows, and the names that only they had, from every version: by age, or by unit."""

import dataclasses
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlfw.config.registry import Registry
from rlfw.core.errors import UsageError
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array
from rlfw.daily.model import Model
from rlfw.daily.store import Store, Version
from rlfw.logs.batches import UNRECORDED, RowFilter
from rlfw.logs.columns import is_named_as_unit, unit_hash
from rlfw.logs.ingestion import Ingestor
from rlfw.logs.schema import Schema
from rlfw.logs.value_names import Source, ValueName, erase, source_of, value_names
from rlfw.storage.checkpoint import DamageError
from rlfw.tables.source import normalised_text

_INSIGHTS = "record/insights"

_log = logging.getLogger(__name__)


def expire(model: Model) -> None:
    """Drops from a model in memory what `keep.row_days` does not let it hold."""
    if (first_day := model.first_kept_day) is not None:
        model.learner.drop_rows(lambda day, _: day < first_day)
        names = _expired_names(model.schema, first_day, first_day)
        erase(model.schema, names)
        model.record.insights = _without_names(model.record.insights, names)


def expire_versions(store: Store, model: Model) -> None:
    """Does so in every version that is kept, after `model` has become the newest."""
    if (first_day := model.first_kept_day) is None:
        return
    current = value_names(model.schema)
    for version in store.readable():
        try:
            schema, today = _schema(version), version.state["learner/today"]
            names = _expired_names(schema, first_day, first_day - 1 if today is None else today)
            _rewrite(store, version, model, lambda day, _: day < first_day, names - current)
        except DamageError as error:
            _log.warning(f"Version {version.number} may keep expired rows until it goes. {error}")


def _expired_names(schema: Schema, first_day: int, otherwise: int) -> set[ValueName]:
    """A name that has no day of its own has the day `otherwise`."""
    days = {name: (source_of(schema, name) or Source()).day for name in value_names(schema)}
    return {name for name, day in days.items() if (otherwise if day is None else day) < first_day}


@dataclass(frozen=True)
class Forgotten:
    versions: list[int]
    """Those that held anything of the units."""
    rows: int
    """The most rows of the units that one version held."""
    unrecorded_rows: int
    """Likewise, the rows that were removed since nothing says whose they are."""
    names: int


def forget(folder: Path, units: Sequence[str], registry: Registry) -> Forgotten:
    if "" in (ids := {*map(normalised_text, units)}):
        raise UsageError("--unit must not be empty.")
    store, hashes = Store(folder), np.array([*map(unit_hash, ids)], np.uint64)
    store.read()  # Raises if there is no model.
    with store.changing():
        model, versions = Model.of(store.read(), {}, registry), list(store.readable())
        if damaged := sorted({*store.numbers()} - {version.number for version in versions}):
            raise DamageError(
                f"Version {damaged[0]} is damaged, so its rows cannot be found. Restore its file "
                f"in {folder / 'versions'}, or delete it."
            )
        unit = model.schema.unit_under(model.config.form.columns)
        schemas = [*map(_schema, versions)]
        names = set[ValueName]().union(*(_own_names(schema, ids, unit) for schema in schemas))
        if not (unit or names or any(map(is_named_as_unit, _columns(model.schema)))):
            raise UsageError(
                f"{folder} has no column of units, so nothing says whose its rows are. Train it "
                "once with columns.unit=NAME. forget then removes all earlier rows too."
            )
        names |= _untraced_names(schemas) - value_names(model.schema)
        changed, counts = [], np.zeros((len(versions), 2), int)
        for version, found in zip(versions, counts, strict=True):

            def dropped(_: Array, own: Array, found: Array = found) -> Array:
                masks = np.array([np.isin(own, hashes), own == UNRECORDED])
                found += masks.sum(axis=1)
                return np.asarray(masks.any(axis=0))

            if _rewrite(store, version, model, dropped, names, for_good=True):
                changed.append(version.number)
        store.prune(model.config.keep.version_days)
    rows, unrecorded_rows = counts.max(axis=0).tolist()
    return Forgotten(sorted(changed), rows, unrecorded_rows, len(names))


def _columns(schema: Schema) -> list[str]:
    features = (column.name for column in schema.identity.columns if column.kind != "boolean")
    return [*schema.tags, *schema.left_out, *features]


def _own_names(schema: Schema, ids: Collection[str], unit: str | None) -> set[ValueName]:
    """Finds the names that these units and few others have had, and those that are their ids."""
    hashes, folded = {*map(unit_hash, ids)}, {*map(str.casefold, ids)}

    def is_own(name: ValueName) -> bool:
        column, value = name if name.column else name.value.partition("=")[::2]
        of_people = "@" in value or column == (unit or "").casefold() or is_named_as_unit(column)
        owners = (source_of(schema, name) or Source()).units or ()
        return not hashes.isdisjoint(owners) or (of_people and value.casefold() in folded)

    return set(filter(is_own, value_names(schema)))


def _untraced_names(schemas: Sequence[Schema]) -> set[ValueName]:
    """Finds the names that no version traces to a row, as in a column that was dropped at once."""
    pairs = [(name, source_of(one, name)) for one in schemas for name in value_names(one)]
    return {name for name, _ in pairs} - {name for name, source in pairs if source}


def _schema(version: Version) -> Schema:
    return Schema.from_state(section("schema", version.state))


def _rewrite(
    store: Store,
    version: Version,
    model: Model,
    dropped: RowFilter,
    names: Collection[ValueName],
    *,
    for_good: bool = False,
) -> bool:
    """Writes a version again without some rows and names, if it has any. Its weights stay.

    Unless `for_good`, a row that was waiting for its reward counts as new if it comes again.
    """
    ingestor, schema = Ingestor(model.config.form, store.folder), _schema(version)
    ingestor.set_state(section("intake", version.state))
    changes = model.learner.without_rows(section("learner", version.state), dropped)
    own = value_names(schema) & {*names}
    if not (ingestor.drop_pending(dropped, for_good=for_good) | bool(changes or own)):
        return False
    erase(schema, own)
    state: State = {k: v for k, v in version.state.items() if not k.startswith("intake/")}
    state |= prefixed("schema", schema.get_state()) | prefixed("intake", ingestor.get_state())
    if _INSIGHTS in state:
        state[_INSIGHTS] = _without_names(state[_INSIGHTS], own)
    store.write(dataclasses.replace(version, state=state | prefixed("learner", changes)))
    return True


def _without_names(insights: dict[str, Any], names: Collection[ValueName]) -> dict[str, Any]:
    def is_kept(entry: dict[str, Any]) -> bool:
        return {("", entry["feature"]), (entry["feature"], entry.get("value"))}.isdisjoint(names)

    lists = (key for key in ("segments", "features") if key in insights)
    return insights | {key: list(filter(is_kept, insights[key])) for key in lists}
