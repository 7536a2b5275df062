"""Finds the settings that were typed, but that would have no effect."""

import copy
import sys
from collections.abc import Collection, Mapping
from typing import Any, Protocol, TypeVar, runtime_checkable

from rlfw.config.schema import Choice
from rlfw.core.errors import UsageError
from rlfw.core.protocols import AgentSettings
from rlfw.core.settings import Settings, spell
from rlfw.core.specs import EnvTraits

Idle = Mapping[str, str]
"""By key, a sentence that says why it has no effect."""

DOUBLE = "agent.double"
"""Any loss is double or not, so this key is never idle, but only true or false of a plugin's."""

_S = TypeVar("_S", bound=Settings)


def refuse(idle: Idle) -> None:
    if idle:
        them = "it" if len(idle) == 1 else "them"
        raise UsageError(" ".join([*idle.values(), f"Leave {them} out."]))


@runtime_checkable
class Replacing(Protocol):
    """An agent in which plugins' components can take the place of its own."""

    def replaced_fields(self) -> dict[str, str]:
        """Maps each setting that only those components can honour to the reason."""


def switched_off(agent: Choice[AgentSettings], typed: Collection[str], env: EnvTraits) -> Idle:
    """Finds the keys that a built-in agent's other settings switch off.

    A plugin may read any setting, which only building it shows.
    """
    if agent.is_plugged:
        return {}
    return _typed(agent.settings, _idle_fields(agent.settings, env), typed)


def unread(
    agent: object,
    settings: AgentSettings,
    read: Collection[str],
    typed: Collection[str],
    env: EnvTraits,
) -> Idle:
    """Finds the keys that nothing has read, in an agent that was built with `watched` settings."""
    if not isinstance(agent, Replacing):
        return {}
    causes = _idle_fields(settings, env) | agent.replaced_fields()
    return _typed(settings, {name: causes[name] for name in causes if name not in read}, typed)


def watched(settings: _S) -> tuple[_S, set[str]]:
    """A copy, and a set that collects the names of the fields that plugins read from it."""
    read: set[str] = set()

    def note(self: Settings, name: str) -> Any:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("rlfw."):
            read.add(name)
        return object.__getattribute__(self, name)

    schema, duplicate = type(settings), copy.copy(settings)
    watching = type(schema.__name__, (schema,), {"__getattribute__": note})
    object.__setattr__(duplicate, "__class__", watching)
    return duplicate, read


def _idle_fields(settings: AgentSettings, env: EnvTraits) -> dict[str, str]:
    """To turn off what is off already asks for what happens."""
    causes = settings.idle_fields(env)
    return {name: cause for name, cause in causes.items() if not _is_off(settings, name)}


def _is_off(settings: AgentSettings, name: str) -> bool:
    value = getattr(settings, name)
    return value is False or (not value and value == settings.defaults()[name])


def _typed(settings: AgentSettings, causes: Mapping[str, str], typed: Collection[str]) -> Idle:
    return {
        key: f"{key}={spell(getattr(settings, name))} has no effect {cause}."
        for name, cause in causes.items()
        if (key := f"agent.{name}") in typed
    }
