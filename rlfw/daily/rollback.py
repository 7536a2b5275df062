"""Goes back to an earlier version, by adding a copy of it as the newest."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rlfw.config.registry import Registry
from rlfw.core.errors import UsageError
from rlfw.core.state import prefixed, section
from rlfw.daily.config import DAILY_SECTIONS, PARTS, DailyConfig
from rlfw.daily.store import Store, Version, now
from rlfw.offline.logs.register import Register

_REGISTER = "intake/register"

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Rollback:
    version: int
    copy_of: int
    excluded: list[str]
    """All such days."""
    unlearned: list[str]
    """The other days that the model had met, and now has not."""
    settings: dict[str, Any]
    """Those that went back to other values."""


def rollback(folder: Path, to: int | None, exclude: Sequence[str], registry: Registry) -> Rollback:
    store = Store(folder)
    if not store.numbers():
        store.read()  # It says what is wrong.
    with store.changing():
        current = next(store.readable(), None) or store.read()
        before = _register(current, registry)
        days = {before.day_named(name) for name in exclude}
        for day in sorted(days - before.ledger.days.keys() - before.excluded):
            _log.warning(f"The model has not met {before.name(day)}. It is barred all the same.")
        target = _default_target(store, current, days, registry) if to is None else store.read(to)
        note = f"rollback to {target.number}" + "".join(f", without {name}" for name in exclude)
        copy, number = restored(target, current, registry, days), store.numbers()[-1] + 1
        store.write(dataclasses.replace(copy, number=number, made=now(), note=note, days=[]))
    after = _register(copy, registry)
    unlearned = before.ledger.days.keys() - after.ledger.days.keys() - after.excluded
    return Rollback(
        version=number,
        copy_of=target.number,
        excluded=[*map(before.name, sorted(after.excluded))],
        unlearned=[*map(before.name, sorted(unlearned))],
        settings={
            f"{name}.{key}": value
            for name in (*PARTS, *DAILY_SECTIONS)
            for key, value in copy.config[name].items()
            if value != current.config[name].get(key)
        },
    )


def _default_target(store: Store, current: Version, days: set[int], registry: Registry) -> Version:
    """The newest that has met none of `days`; without any, the one before the newest."""
    if days or current.number != store.numbers()[-1]:  # The newest is damaged.
        earlier = _lineage(store, current)
        return next((one for one in earlier if not _met(one, days, registry)), current)
    if current.parent not in store.numbers():
        raise UsageError(f"{store.folder} keeps no version before {current.number}.")
    return store.read(current.parent)


def restored(
    version: Version, current: Version, registry: Registry, more: set[int] | None = None
) -> Version:
    """`version`, with what outlasts going back: the excluded days, and `keep.*`."""
    register, knowing = _register(version, registry), _register(current, registry)
    for day in sorted(knowing.excluded | (more or set())):
        if day in register.ledger.days:
            raise UsageError(
                f"Version {version.number} has met day {knowing.name(day)}, which is to stay "
                "excluded. Choose an earlier one; if none is kept, train a new model without it."
            )
        register.exclude(day, knowing)
    state = version.state | prefixed(_REGISTER, register.get_state())
    config = version.config | {"keep": current.config["keep"]}
    return dataclasses.replace(version, state=state, config=config)


def _lineage(store: Store, version: Version) -> Iterator[Version]:
    yield version
    while version.parent in store.numbers():
        yield (version := store.read(version.parent))


def _met(version: Version, days: set[int], registry: Registry) -> set[int]:
    return days & _register(version, registry).ledger.days.keys()


def _register(version: Version, registry: Registry) -> Register:
    register = Register(DailyConfig.from_dict(version.config, registry).form.columns)
    register.set_state(section(_REGISTER, version.state))
    return register
