"""A model's settings: composed once, as those of `env=logs` are, and then saved with it."""

import dataclasses
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from rlfw.config import idle
from rlfw.config.composition import Composer
from rlfw.config.overrides import drop_superseded, parse
from rlfw.config.plugins import changes, sound
from rlfw.config.registry import Registry, records
from rlfw.config.schema import Choice, choose
from rlfw.core.errors import UsageError, suggestion
from rlfw.core.protocols import AgentSettings, BufferSettings
from rlfw.core.run_settings import TopSettings
from rlfw.core.settings import Settings, setting, spell
from rlfw.core.specs import EnvTraits
from rlfw.logs.settings import SECTIONS, ColumnSettings, LogFormat
from rlfw.tracking.settings import WandbRunSettings

PARTS = ("agent", "buffer")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class KeepSettings(Settings):
    prefix: ClassVar[str] = "keep."
    adjustable = ("version_days", "row_days")

    version_days: float = setting(
        14, "Days for which a version stays once a newer one is there.", low=0
    )
    row_days: int | None = setting(
        None, "Days of the logs whose rows the model may hold (null: any).", low=1, high=100_000
    )


@dataclass(frozen=True, kw_only=True)
class HoldoutSettings(Settings):
    prefix: ClassVar[str] = "holdout."
    adjustable = ("share", "policy")

    share: float = setting(
        0.0, "The share of units that get the baseline, and not the model.", low=0, high=0.99
    )
    policy: str = setting("uniform", "The baseline: uniform, arm:LABEL or column:NAME.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not re.fullmatch(r"uniform|(arm|column):.*\S.*", self.policy):
            raise UsageError(
                f"holdout.policy={self.policy} is not a choice. "
                "Use uniform, arm:LABEL or column:NAME."
            )


OWN_SECTIONS: dict[str, type[Settings]] = {
    "keep": KeepSettings,
    "holdout": HoldoutSettings,
    "wandb": WandbRunSettings,
}
DAILY_SECTIONS = SECTIONS | OWN_SECTIONS


@dataclass(frozen=True)
class DailyConfig:
    top: TopSettings
    agent: Choice[AgentSettings]
    buffer: Choice[BufferSettings]
    form: LogFormat
    keep: KeepSettings
    holdout: HoldoutSettings
    wandb: WandbRunSettings
    options: Mapping[str, str]
    """What `agent=` and `buffer=` named, which may be files of the user's."""

    @classmethod
    def compose(
        cls, overrides: Sequence[str], composer: Composer, logs: Sequence[Path] = ()
    ) -> Self:
        """Composes a new model's settings, with any that the format of its `logs` implies."""
        typed = assignments(overrides)
        implied = _implied_columns(logs, typed.get("columns.encoding")) if logs else {}
        columns = [f"columns.{k}={v}" for k, v in implied.items() if f"columns.{k}" not in typed]
        own = {key: value for key, value in typed.items() if key.partition(".")[0] in OWN_SECTIONS}
        rest = (one for one in overrides if own.keys().isdisjoint(assignments([one])))
        draft = composer.draft(["env=logs", *columns, *rest])
        drop_superseded(draft.values, draft.typed, composer.registry)
        options = {group: draft.choices[group] for group in PARTS}
        values = draft.values | {"options": options, "wandb": {}}
        for key, value in own.items():
            section, _, name = key.partition(".")
            values[section] = values.get(section, {}) | {name: value}
        config = cls.from_dict(values, composer.registry)
        config._refuse_idle(draft.typed)
        return config

    @classmethod
    def from_dict(cls, values: Mapping[str, Any], registry: Registry) -> Self:
        """Builds and checks the settings. A key that is missing takes its default."""
        sections: dict[str, Any] = {
            name: schema.from_mapping(values.get(name, {}), owner="rlfw daily")
            for name, schema in DAILY_SECTIONS.items()
        }
        keep, holdout, wandb = map(sections.pop, OWN_SECTIONS)
        if keep.row_days and 24 * (keep.row_days - 1) < (sections["rewards"].window_hours or 0):
            raise UsageError(
                f"keep.row_days={keep.row_days} would end before rewards.window_hours does. "
                "It must be a day longer."
            )
        top = TopSettings(**{key: values[key] for key in TopSettings.defaults() if key in values})
        agent, buffer = (choose(group, values, registry) for group in PARTS)
        config = cls(
            top, agent, buffer, LogFormat(**sections), keep, holdout, wandb, values["options"]
        )
        if recorded := sound(values.get("plugins")):
            for change in changes(recorded, config.to_dict().get("plugins", ())).values():
                _log.warning(change)
        return config

    @property
    def sections(self) -> dict[str, Settings]:
        parts = {"agent": self.agent.settings, "buffer": self.buffer.settings}
        return parts | vars(self.form) | {name: getattr(self, name) for name in OWN_SECTIONS}

    def to_dict(self) -> dict[str, Any]:
        """Returns the settings to save, which leave out `device`: that belongs to a machine."""
        values: dict[str, Any] = {
            name: dataclasses.asdict(one) for name, one in self.sections.items()
        }
        for group in PARTS:
            values[group] = {"name": getattr(self, group).part.name, **values[group]}
        if plugins := records((self.agent.part, *self.agent.components, self.buffer.part)):
            values["plugins"] = plugins
        return {"seed": self.top.seed, "options": dict(self.options), **values}

    def amended(
        self, typed: Mapping[str, Any], registry: Registry, fixed: Collection[str] = ()
    ) -> Self:
        """Applies overrides, and refuses a change to a key that is `fixed` or not adjustable."""
        values = self.to_dict()
        for key, value in typed.items():
            section, _, name = key.rpartition(".")
            if key not in PARTS:
                (values[section] if section else values)[name] = value
            elif value not in (self.options[key], values[key]["name"]):
                raise _cannot_change(key, value, self.options[key])
        new = self.from_dict(values, registry)
        if new.top.seed != self.top.seed:
            raise _cannot_change("seed", new.top.seed, self.top.seed)
        for section, settings in self.sections.items():
            for name, was in vars(settings).items():
                key, value = f"{section}.{name}", getattr(new.sections[section], name, None)
                if value != was and (name not in settings.adjustable or key in fixed):
                    raise _cannot_change(key, value, was)
        old, now = vars(self.agent.settings), vars(new.agent.settings)
        new._refuse_idle([f"agent.{name}" for name in now if now[name] != old.get(name)])
        return new

    def _refuse_idle(self, typed: Collection[str]) -> None:
        idle.refuse(idle.switched_off(self.agent, typed, EnvTraits()))


def _implied_columns(logs: Sequence[Path], encoding: str | None) -> dict[str, str]:
    from rlfw.logs.events.table import implied_columns  # Here, since Arrow is slow to import.

    return implied_columns(logs, ColumnSettings(encoding=encoding))


def _cannot_change(key: str, value: object, was: object) -> UsageError:
    return UsageError(
        f"{key}={spell(value)} cannot apply to this model, which has {key}={spell(was)}. "
        "Leave it out, or train a new model."
    )


def assignments(overrides: Sequence[str]) -> dict[str, Any]:
    """Parses overrides, and refuses keys outside the sections that `rlfw daily` has."""
    typed = {}
    for override in parse(overrides):
        key = override.key_or_group
        if override.is_sweep_override() or override.is_delete():
            raise UsageError(f"{override.input_line} must give one value. Write a list as [a,b].")
        section, _, name = key.partition(".")
        known = section in (*PARTS, *(DAILY_SECTIONS if name else TopSettings.defaults()))
        if not known or "." in name or name == "name":
            keys = [key for one in DAILY_SECTIONS.values() for key in one.dotted_keys()]
            meant = next((other for other in keys if other.endswith(f".{key}")), key)
            advice = suggestion(meant, [*keys, *PARTS], otherwise="See `rlfw list daily`.")
            raise UsageError(f"{key} is not a setting of rlfw daily. {advice}")
        typed[key] = override.value()
    return typed
