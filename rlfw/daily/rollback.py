"""Goes back to an earlier version, by adding a copy of it as the newest."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from rlfw.config.registry import Registry
from rlfw.core.errors import UsageError, listed
from rlfw.core.state import State, prefixed, section
from rlfw.daily.config import OWN_SECTIONS, DailyConfig
from rlfw.daily.history import changed_settings
from rlfw.daily.store import SavedBlock, Store, Version, now, saved_block
from rlfw.logs.batches import ScratchFile
from rlfw.logs.seen_rows import SeenRows
from rlfw.storage.checkpoint import DamageError

_SEEN_ROWS = "intake/register"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Rollback:
    version: int
    copy_of: int
    excluded: list[str]
    """Every day that is excluded, now or earlier."""
    unlearned: list[str]
    """The other days that the model had seen, and has now forgotten."""
    settings: dict[str, Any]
    """The settings that went back to other values."""


def roll_back(folder: Path, to: int | None, exclude: Sequence[str], registry: Registry) -> Rollback:
    store = Store(folder)
    if not store.numbers():
        store.read()  # Raises the error that says what is wrong.
    with store.changing():
        current = next(store.readable(), None) or store.read()
        before = _seen_rows(current, registry)
        days = {before.day_named(name) for name in exclude}
        for day in sorted(days - before.days - before.excluded):
            _log.warning(f"The model has not seen {before.name(day)}. That day is barred anyway.")
        target = _default_target(store, current, days, registry) if to is None else store.read(to)
        target = _undamaged(store, target, registry, chosen=to is not None)
        note = f"rollback to {target.number}" + "".join(f", without {name}" for name in exclude)
        copy, number = restored(target, current, registry, days), store.numbers()[-1] + 1
        store.write(dataclasses.replace(copy, number=number, made=now(), note=note, days=[]))
    after = _seen_rows(copy, registry)
    unlearned = before.days - after.days - after.excluded
    return Rollback(
        version=number,
        copy_of=target.number,
        excluded=[*map(before.name, sorted(after.excluded))],
        unlearned=[*map(before.name, sorted(unlearned))],
        settings=changed_settings(current, copy),
    )


def _undamaged(store: Store, target: Version, registry: Registry, *, chosen: bool) -> Version:
    """Returns `target`, or unless it was `chosen`, its newest ancestor without a damaged file.

    Versions share files, so one damaged file may spoil several. If only records of seen rows are
    damaged, a version without those records is the last resort.
    """
    lost = functools.partial(_damaged_entries, is_damaged=functools.cache(_is_damaged))
    candidates = [target] if chosen else list(_lineage(store, target))
    if whole := next((one for one in candidates if not lost(one)), None):
        return whole
    for version in candidates:
        if all(name.startswith(_SEEN_ROWS) for name in lost(version)):
            seen_rows = _seen_rows(version, registry)
            days = seen_rows.forget(lost(version).values())
            if seen_rows.dated:
                seen_rows.excluded |= days
                fate = "are barred from now on"
            else:
                fate = "count as new: take those files away"
            _log.warning(
                f"The record of the rows of {listed([*map(seen_rows.name, sorted(days))])} is "
                f"damaged. The weights stay, and any of those rows that come again {fate}."
            )
            return dataclasses.replace(version, state=_with_seen_rows(version, seen_rows))
    raise DamageError(
        f"Version {target.number} has a damaged file, for {next(iter(lost(target)))}. "
        + ("Leave out --version." if chosen else "Restore it from a backup, or train a new model.")
    )


def _is_damaged(block: SavedBlock) -> bool:
    try:
        block.load()
    except DamageError:
        return True
    return False


def _damaged_entries(
    version: Version, is_damaged: Callable[[SavedBlock], bool] = _is_damaged
) -> State:
    state = version.state.items()
    return {name: value for name, value in state if (one := saved_block(value)) and is_damaged(one)}


def _default_target(store: Store, current: Version, days: set[int], registry: Registry) -> Version:
    """Returns the newest version that has seen none of `days`; without days, the previous one."""
    if days or current.number != store.numbers()[-1]:  # The newest is damaged.
        earlier = _lineage(store, current)
        return next((one for one in earlier if not days & _seen_rows(one, registry).days), current)
    if current.parent not in store.numbers():
        if _damaged_entries(current):
            return current
        raise UsageError(f"{store.folder} keeps no version before {current.number}.")
    return store.read(current.parent)


def restored(
    version: Version, current: Version, registry: Registry, exclude: Collection[int] = ()
) -> Version:
    """Returns `version` with what survives a rollback: the excluded days, and `OWN_SECTIONS`."""
    seen_rows, source = _seen_rows(version, registry), _seen_rows(current, registry)
    for day in sorted({*source.excluded, *exclude}):
        if day in seen_rows.days:
            raise UsageError(
                f"Version {version.number} has seen day {source.name(day)}, which is to stay "
                "excluded. Choose an earlier one; if none is kept, train a new model without it."
            )
        seen_rows.exclude(day, source)
    state = _with_seen_rows(version, seen_rows)
    config = version.config | {name: current.config[name] for name in OWN_SECTIONS}
    return dataclasses.replace(version, state=state, config=config)


def _with_seen_rows(version: Version, seen_rows: SeenRows) -> State:
    others = {name: one for name, one in version.state.items() if not name.startswith(_SEEN_ROWS)}
    return others | prefixed(_SEEN_ROWS, seen_rows.get_state())


def _lineage(store: Store, version: Version) -> Iterator[Version]:
    yield version
    while version.parent in store.numbers():
        yield (version := store.read(version.parent))


def _seen_rows(version: Version, registry: Registry) -> SeenRows:
    seen_rows = SeenRows(
        DailyConfig.from_dict(version.config, registry).form.columns, ScratchFile()
    )
    seen_rows.set_state(section(_SEEN_ROWS, version.state))
    return seen_rows
