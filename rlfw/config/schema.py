"""A whole run's settings, checked: what a composed config becomes before anything is built."""

import dataclasses
import functools
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

from rlfw.config.components import components_named, joined
from rlfw.config.registry import CHOICES, COMPONENTS, GROUPS, Part, Registry
from rlfw.core.errors import ForeignKeysError, MisfitError, UsageError, suggestion
from rlfw.core.observers import Instrument
from rlfw.core.protocols import AgentSettings, BufferSettings, EnvSettings
from rlfw.core.run_settings import CheckpointSettings, EvalSettings, RunSettings, TopSettings
from rlfw.core.settings import Settings, setting, spell
from rlfw.debug.settings import DebugSettings
from rlfw.envs.settings import GymnasiumSettings
from rlfw.logs.settings import SECTIONS as LOG_SECTIONS
from rlfw.tracking.settings import TensorBoardSettings, WandbSettings

_S = TypeVar("_S", bound=Settings)


@dataclass(frozen=True, kw_only=True)
class GinSettings(Settings):
    prefix: ClassVar[str] = "gin."

    files: tuple[str, ...] = setting((), "gin files to read, in order.")
    bindings: tuple[str, ...] = setting((), "gin bindings, which win over the files.")


@dataclass(frozen=True, kw_only=True)
class SweepSettings(Settings):
    prefix: ClassVar[str] = "sweep."

    arm: str | None = setting(None, "Which of an experiment's sweep.arms to run (null: all).")
    objective: str | None = setting(
        None, "A logged metric for a search to optimise and a report to rank by (null: the env's)."
    )
    goal: Literal["maximize", "minimize"] = setting("maximize", "What to do with that metric.")


SECTIONS: dict[str, type[Settings]] = {
    "run": RunSettings,
    "eval": EvalSettings,
    "checkpoint": CheckpointSettings,
    "gymnasium": GymnasiumSettings,
    "debug": DebugSettings,
    "gin": GinSettings,
    "wandb": WandbSettings,
    "tensorboard": TensorBoardSettings,
    "sweep": SweepSettings,
}
TAKEN_SECTIONS = {
    *(*SECTIONS, *LOG_SECTIONS, *CHOICES, *TopSettings.defaults()),
    *("kind", "hydra", "defaults"),
}
"""A tracker's settings are in a section of its name, which must be none of these."""
_INSTRUMENTS = {"debug": "rlfw.debug.instrument:DebugTools"}
"""By section, the class that attaches its tools to a run. It is imported only for a run."""


@dataclass(frozen=True)
class Choice(Generic[_S]):
    """A part, with the settings to make it with."""

    part: Part
    settings: _S
    components: tuple[Part, ...] = ()
    """The plugins' components that its settings name."""

    @property
    def is_plugged(self) -> bool:
        return bool(self.part.plugin or self.components)


@dataclass(frozen=True, kw_only=True)
class Config:
    seed: int
    device: str
    run: RunSettings
    eval: EvalSettings
    checkpoint: CheckpointSettings
    gymnasium: GymnasiumSettings
    debug: DebugSettings
    gin: GinSettings
    wandb: WandbSettings
    tensorboard: TensorBoardSettings
    sweep: SweepSettings
    env: Choice[EnvSettings]
    buffer: Choice[BufferSettings]
    agent: Choice[AgentSettings]
    trackers: tuple[Choice[Settings], ...] = ()
    steps_unknown: bool = False
    """Whether the run is to last as long as data that is missing. Such a run cannot start."""

    def __post_init__(self) -> None:
        if self.run.stop_at is not None and not (self.eval.every and self.eval.episodes):
            raise UsageError(
                "run.stop_at looks at the evaluations during a run, and this run has none. "
                "Set eval.every and eval.episodes above 0."
            )

    @property
    def choices(self) -> tuple[Choice[Any], ...]:
        return self.env, self.buffer, self.agent, *self.trackers

    @property
    def parts(self) -> list[Part]:
        return [part for choice in self.choices for part in (choice.part, *choice.components)]

    @property
    def instruments(self) -> list[Instrument]:
        return [
            pkgutil.resolve_name(target)(getattr(self, name), self.agent.settings)
            for name, target in _INSTRUMENTS.items()
        ]

    def to_dict(self) -> dict[str, Any]:
        """Every resolved setting, as `resolve` takes them."""
        values: dict[str, Any] = {"seed": self.seed, "device": self.device}
        for group in GROUPS:
            choice = getattr(self, group)
            values[group] = {"name": choice.part.name, **dataclasses.asdict(choice.settings)}
            values |= {name: values[group].pop(name) for name in choice.settings.sections}
        values |= {name: dataclasses.asdict(getattr(self, name)) for name in SECTIONS}
        values |= {one.part.name: dataclasses.asdict(one.settings) for one in self.trackers}
        if self.steps_unknown:
            values["run"]["steps"] = None
        return values


def resolve(values: Mapping[str, Any], registry: Registry) -> Config:
    """Checks every key and value. A key that is missing takes its default."""
    schemas = SECTIONS | {group: _part(group, values, registry).settings for group in GROUPS}
    schemas |= {name: one for group in GROUPS for name, one in schemas[group].sections.items()}
    trackers = {part.name: _tracker_schema(part) for part in registry.of("tracker")}
    schemas |= trackers
    top = {key: value for key, value in values.items() if key not in schemas}
    sections = {name: dict(_section(values, name)) for name in SECTIONS}
    chosen = RunSettings(trackers=sections["run"].get("trackers", ())).trackers
    used = [registry.get("tracker", name) for name in dict.fromkeys(chosen)]
    _refuse_others_sections(top, registry)
    _refuse_unknown_sections(top, schemas)

    fields: dict[str, Any] = dataclasses.asdict(TopSettings(**top))
    if to_the_end := sections["run"].get("steps", 0) is None:
        del sections["run"]["steps"]
    for name, schema in SECTIONS.items():
        fields[name] = schema.from_mapping(sections[name])
    fields |= {group: choose(group, values, registry) for group in GROUPS}
    made = {
        name: schema.from_mapping(_section(values, name), owner=f"the tracker {name}")
        for name, schema in trackers.items()
        if name in values or name in chosen
    }
    fields["trackers"] = tuple(Choice(part, made[part.name]) for part in used)
    return _to_the_end(Config(**fields)) if to_the_end else Config(**fields)


@functools.cache
def _tracker_schema(part: Part) -> type[Settings]:
    members = {"prefix": f"{part.name}.", "adjustable": tuple(part.settings.defaults())}
    return type(part.settings.__name__, (part.settings,), members)


def _to_the_end(config: Config) -> Config:
    """Fills in `run.steps=null`."""
    if not config.env.settings.ends:
        raise MisfitError(
            f"run.steps=null means the end of the env's data, and env={config.env.part.name} "
            "has no end. Give run.steps a number."
        )
    if (steps := config.env.settings.steps_in_data()) is None:
        return dataclasses.replace(config, steps_unknown=True)
    return dataclasses.replace(config, run=dataclasses.replace(config.run, steps=steps))


def _part(group: str, values: Mapping[str, Any], registry: Registry) -> Part:
    return registry.get(group, str(_section(values, group).get("name")))


def choose(group: str, values: Mapping[str, Any], registry: Registry) -> Choice[Any]:
    """The part that a whole config names in `group`."""
    part = _part(group, values, registry)
    own = {key: value for key, value in _section(values, group).items() if key != "name"}
    owner = f"{group}={part.name}"
    sections = {
        name: schema.from_mapping(_section(values, name), owner=owner)
        for name, schema in part.settings.sections.items()
    }
    components = components_named(part, own, registry)
    schema = joined(part, components)
    try:
        return Choice(part, schema.from_mapping(own, owner=owner, **sections), components)
    except UsageError as error:
        unknown = own.keys() - schema.defaults().keys()
        peers = registry.of(group, *(COMPONENTS if group == "agent" else ()))
        others = {name for peer in peers for name in peer.settings.defaults()}
        for_another = any(
            registry.find(kind, own.get(kind)) for kind in {*COMPONENTS} - {*schema.components}
        )
        if unknown and unknown <= others:
            raise ForeignKeysError(str(error), [f"{group}.{name}" for name in unknown]) from None
        if for_another:
            raise MisfitError(str(error)) from None
        raise


def _section(values: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    section = values.get(name, {})
    if not isinstance(section, Mapping):
        raise UsageError(
            f"{name}={spell(section)} names a section. Set a key in it: {name}.KEY=VALUE."
        )
    return section


def _refuse_others_sections(top: Mapping[str, Any], registry: Registry) -> None:
    for part in registry:
        for name in sorted(top.keys() & part.settings.sections.keys()):
            keys = [f"{name}.{key}" for key in _section(top, name)]
            if set(keys) - set(part.settings.sections[name].dotted_keys()):
                keys = []
            raise ForeignKeysError(
                f"{name}.* are settings of {part.group}={part.name} alone.", keys
            )


def _refuse_unknown_sections(top: Mapping[str, Any], schemas: Mapping[str, type[Settings]]) -> None:
    for name, value in top.items():
        if name in TopSettings.defaults():
            continue
        if name == "experiment":
            raise UsageError("An experiment's file must start with the line: # @package _global_")
        typed = f"{name}.{next(iter(value))}" if isinstance(value, Mapping) and value else str(name)
        keys = [key for schema in schemas.values() for key in schema.dotted_keys()]
        known = [*TopSettings.dotted_keys(), *CHOICES, *keys]
        # `steps=` most likely means `run.steps=`.
        meant = next((key for key in keys if key.endswith(f".{typed}")), typed)
        advice = suggestion(meant, known, otherwise="`rlfw list` shows what there is.")
        raise UsageError(f"{typed} is not a setting. {advice}")
