"""Which envs, buffers and agents exist. Registering a part does not import it."""

import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rlfw.core.errors import UsageError, suggestion
from rlfw.core.protocols import AgentSettings, BufferSettings, EnvSettings
from rlfw.core.settings import Settings

GROUPS: dict[str, type[Settings]] = {
    "env": EnvSettings,
    "buffer": BufferSettings,
    "agent": AgentSettings,
}


@dataclass(frozen=True)
class Part:
    group: str
    name: str
    target: str
    """`module:attribute` of the class or function that makes it."""
    settings: type[Settings]

    def load(self) -> Callable[..., Any]:
        factory: Callable[..., Any] = pkgutil.resolve_name(self.target)
        return factory


class Registry:
    def __init__(self) -> None:
        self._parts: dict[str, dict[str, Part]] = {group: {} for group in GROUPS}

    def __iter__(self) -> Iterator[Part]:
        for parts in self._parts.values():
            yield from parts.values()

    def add(self, group: str, name: str, target: str, settings: type[Settings]) -> None:
        """Names a part. Its YAML file then takes its defaults from `/schema/GROUP/NAME`."""
        if not issubclass(settings, GROUPS[group]):
            raise TypeError(f"The settings of {group}={name} must extend {GROUPS[group].__name__}.")
        if taken := self._parts[group].get(name):
            raise ValueError(f"{group}={name} is already registered, as {taken.target}.")
        self._parts[group][name] = Part(group, name, target, settings)

    def get(self, group: str, name: str) -> Part:
        parts = self._parts[group]
        if name not in parts:
            raise UsageError(f"{group}.name={name} is not registered. {suggestion(name, parts)}")
        return parts[name]
