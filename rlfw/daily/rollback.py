"""Goes back to an earlier version, by adding a copy of it as the newest."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlfw.config.registry import Registry
from rlfw.core.errors import UsageError
from rlfw.core.state import prefixed, section
from rlfw.daily.config import DailyConfig
from rlfw.daily.store import Store, Version, now
from rlfw.offline.logs.register import Register

_REGISTER = "intake/register"


@dataclasses.dataclass(frozen=True)
class Rollback:
    version: int
    copy_of: int
    excluded: list[str]
    """All such days."""
    unlearned: list[str]
    """The other days that the model had met, and now has not."""


def rollback(folder: Path, to: int | None, exclude: Sequence[str], registry: Registry) -> Rollback:
    """Without `to`: the newest version that has met none of `exclude`, or else the one before."""
    store = Store(folder)
    if not store.numbers():
        store.read()  # It says what is wrong.
    with store.changing():
        newest, current = store.numbers()[-1], next(store.readable(), None) or store.read()
        knowing = _register(current, registry)
        days = {knowing.day_named(name) for name in exclude}
        if to is not None:
            target = store.read(to)
        elif days or current.number != newest:
            earlier = _lineage(store, current)
            target = next((one for one in earlier if not _met(one, days, registry)), current)
        elif current.parent in store.numbers():
            target = store.read(current.parent)
        else:
            raise UsageError(f"{folder} keeps no version before {newest}.")
        restored = with_exclusions(target, current, registry, days)
        note = f"rollback to {target.number}" + "".join(f", without {name}" for name in exclude)
        store.write(
            dataclasses.replace(restored, number=newest + 1, made=now(), note=note, days=[])
        )
    excluded, kept = days | knowing.excluded, _register(target, registry).ledger.days
    gone = knowing.ledger.days.keys() - kept.keys() - excluded
    names = ([*map(knowing.name, sorted(some))] for some in (excluded, gone))
    return Rollback(newest + 1, target.number, *names)


def with_exclusions(
    version: Version, current: Version, registry: Registry, more: set[int] | None = None
) -> Version:
    """An excluded day stays so, whichever version training goes on from."""
    register, knowing = _register(version, registry), _register(current, registry)
    for day in sorted(knowing.excluded | (more or set())):
        if day in register.ledger.days:
            raise UsageError(
                f"Version {version.number} has met day {knowing.name(day)}, which is to stay "
                "excluded. Choose an earlier one; if none is kept, train a new model without it."
            )
        register.exclude(day, knowing)
    state = version.state | prefixed(_REGISTER, register.get_state())
    return dataclasses.replace(version, state=state)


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
