"""The registry of parts: their names, factories and settings. Registering one imports nothing."""

import contextlib
import dataclasses
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlfw.config.plugins import Plugin, Record, cause
from rlfw.core.errors import UsageError, suggestion
from rlfw.core.protocols import (
    Agent,
    AgentSettings,
    Buffer,
    BufferSettings,
    Env,
    EnvSettings,
    lacks,
)
from rlfw.core.settings import Settings, is_checked

if TYPE_CHECKING:
    from rlfw.config.files import Folder  # It imports Hydra, which a report does not need.

GROUPS: dict[str, type[Settings]] = {
    "env": EnvSettings,
    "buffer": BufferSettings,
    "agent": AgentSettings,
}
CHOICES = (*GROUPS, "experiment", "launcher", "search")
COMPONENTS = ("network", "value_network", "head", "loss", "exploration", "augmentation")
"""The kinds of component of an agent. The agent's setting of the same name chooses one."""
KINDS = GROUPS | dict.fromkeys((*COMPONENTS, "tracker"), Settings)

_PROTOCOLS: dict[str, type] = {"env": Env, "buffer": Buffer, "agent": Agent}
_CONSTRUCTORS = {
    "env": "Env(settings, seed)",
    "buffer": "Buffer(settings, env_spec, demand, seed)",
    "agent": "Agent(settings, env_spec, seed, device)",
}


@dataclass(frozen=True)
class Part:
    """A registered env, buffer, agent, component or tracker."""

    group: str
    name: str
    target: str | Callable[..., Any]
    """The class or function that makes the part, or its `module:attribute`."""
    settings: type[Settings]
    plugin: Plugin | None = None

    def __str__(self) -> str:
        origin = f" of the {self.plugin}" if self.plugin else ""
        return f"{key_of(self.group)}={self.name}{origin}"

    @property
    def description(self) -> str:
        """The part's line in `rlfw list`: the first of its settings' docstring, or its target's."""
        own = self.settings is not KINDS[self.group] and self.settings.__doc__
        if own and not own.startswith(f"{self.settings.__name__}("):  # As `dataclass` makes up.
            return own.strip().partition("\n")[0]
        if inspect.isfunction(self.target) or inspect.isclass(self.target):
            return (self.target.__doc__ or "").strip().partition("\n")[0]
        return ""

    def load(self) -> Callable[..., Any]:
        if not isinstance(self.target, str):
            return self.target
        try:
            factory: Callable[..., Any] = pkgutil.resolve_name(self.target)
        except (Exception, SystemExit) as error:
            if not self.plugin:
                raise
            raise UsageError(f"{self} cannot be imported. {cause(error)}") from error
        return factory

    def make(self, *arguments: Any) -> Any:
        """Makes an env, a buffer or an agent, and checks it against its protocol."""
        factory = self.load()
        try:
            inspect.signature(factory).bind(*arguments)
        except TypeError as error:
            call = _CONSTRUCTORS[self.group]
            raise UsageError(f"{self} cannot be called: {error}. Made as `{call}`.") from None
        made = factory(*arguments)
        if missing := lacks(made, _PROTOCOLS[self.group]):
            raise UsageError(f"{self} lacks {', '.join(missing)}. See docs/plugins.md.")
        return made


class Registry:
    """The built-in parts and those of plugins. Iterating gives the envs, buffers and agents."""

    def __init__(self, recorded: Sequence[Record] = ()) -> None:
        """`recorded` are a stored run's plugins, which let an error say where a part was from."""
        self._recorded = recorded
        self.local_folder: Path | None = None
        """The working folder, if it has plugins or YAML files."""
        self.folders: list[Folder] = []
        """The folders of YAML files, in the order in which they are searched."""
        self.plugins: list[Plugin] = []
        self.problems: list[str] = []
        """A sentence for each plugin or file that was left out."""
        self._parts: dict[tuple[str, str], Part] = {}
        self._adding: Plugin | None = None

    def __iter__(self) -> Iterator[Part]:
        return self.of(*GROUPS)

    def of(self, *kinds: str) -> Iterator[Part]:
        return (part for kind in kinds for part in self._parts.values() if part.group == kind)

    def add(
        self,
        kind: str,
        name: str,
        target: str | Callable[..., Any],
        settings: type[Settings] | None = None,
    ) -> None:
        """Registers a part. A YAML file for it takes its defaults from `/schema/KIND/NAME`."""
        if kind not in KINDS:
            raise ValueError(f"{kind} is not a kind of part. {suggestion(str(kind), KINDS)}")
        if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
            raise ValueError(f"{kind}={name} must be a letter, and then letters, digits, _ or -.")
        if not (isinstance(target, str) or callable(target)):
            raise TypeError(f"{kind}={name} needs a class, a function or 'module:attribute'.")
        settings = settings or KINDS[kind]
        _check_settings_class(settings, KINDS[kind], f"The settings of {kind}={name}")
        if (taken := self._parts.get((kind, name))) or name in self.built_in_components(kind):
            owner = f"the {taken.plugin}" if taken and taken.plugin else "rlfw"
            raise ValueError(f"The name {kind}={name} is in use by {owner}.")
        self._parts[kind, name] = Part(kind, name, target, settings, self._adding)

    @contextlib.contextmanager
    def adding(self, plugin: Plugin) -> Iterator[None]:
        """Attributes the parts that are added inside to `plugin`. An exception removes them all."""
        before, self._adding = dict(self._parts), plugin
        try:
            yield
        except BaseException:
            self._parts = before
            raise
        finally:
            self._adding = None
        self.plugins.append(plugin)

    def built_in_components(self, kind: str) -> list[str]:
        agents = (part.settings for part in self.of("agent") if not part.plugin)
        names = (name for one in agents if kind in one.components for name in one.choices(kind))
        return list(dict.fromkeys(names))

    def find(self, kind: str, name: object) -> Part | None:
        return self._parts.get((kind, str(name)))

    def get(self, kind: str, name: str) -> Part:
        if part := self.find(kind, name):
            return part
        raise self.missing(kind, name, (part.name for part in self.of(kind)))

    def missing(self, kind: str, name: str, known: Iterable[str]) -> UsageError:
        """Returns the error for an unknown part, with the nearest name or its missing plugin."""
        key = key_of(kind)
        text = f"{key}={name} is not a choice. {suggestion(name, known)}"
        for record in self._recorded:
            if f"{kind}={name}" in record["parts"]:
                text = f"{key}={name} is from the plugin {record['name']} ({record['origin']}), "
                if any(plugin.name == record["name"] for plugin in self.plugins):
                    text += "which has changed, and no longer adds it."
                elif record["local"]:
                    text += "which is missing. Put it back, or work in a folder that has it."
                else:
                    text += "which is missing. Install it."
        return UsageError("\n".join([text, *self.problems]))


def key_of(kind: str) -> str:
    """Returns the command-line key that chooses a part of this kind, such as `agent.loss`."""
    if kind == "tracker":
        return "run.trackers"
    return f"agent.{kind}" if kind in COMPONENTS else kind


def records(parts: Iterable[Part]) -> list[Record]:
    """Returns a record of each plugin that any of `parts` is from."""
    names: dict[Plugin, list[str]] = {}
    for part in parts:
        if part.plugin:
            names.setdefault(part.plugin, []).append(f"{part.group}={part.name}")
    return [plugin.record(own) for plugin, own in names.items()]


def _check_settings_class(settings: type[Settings], base: type[Settings], whose: str) -> None:
    """Refuses a settings class that would not do what it seems to say."""
    if not (isinstance(settings, type) and issubclass(settings, base)):
        raise TypeError(f"{whose} must be a class that extends {base.__name__}.")
    if "__dataclass_fields__" not in vars(settings) and inspect.get_annotations(settings):
        raise TypeError(f"{whose} need the line @dataclass(frozen=True, kw_only=True).")
    defaults, hints = settings.defaults(), settings.hints()
    for schema in settings.mro():
        untyped = vars(schema).keys() - inspect.get_annotations(schema).keys()
        for key in sorted(untyped & defaults.keys()):
            raise TypeError(f"{whose} need a type for {key}, or its value is not the default.")
    for key, default in defaults.items():
        if problem := _field_problem(key, default, hints[key], base):
            raise TypeError(f"{whose} {problem}")


def _field_problem(key: str, default: object, hint: object, base: type[Settings]) -> str | None:
    if key == "name" or (hasattr(base, key) and key not in base.defaults()):
        otherwise = "" if key == "name" else ", or leave out its type to set the class attribute"
        return f"cannot have a field called {key}. Rename it{otherwise}."
    if default is dataclasses.MISSING:
        return f"need a default for {key}."
    if not _is_plain(default):
        return f"have a default for {key} that YAML cannot hold."
    if not is_checked(hint):
        return (
            f"have the type {hint} for {key}. Use bool, int, float, str, a Literal, "
            "tuple[X, ...], dict[str, X] or X | None."
        )
    return None


def _is_plain(value: object) -> bool:
    if isinstance(value, dict | tuple | list):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)
