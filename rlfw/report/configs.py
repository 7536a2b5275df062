"""Splits a saved config into its task, its seed, and the settings that bear on the result."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from rlfw.config.plugins import choosing_key
from rlfw.config.registry import COMPONENTS
from rlfw.core.extensions import Baselines
from rlfw.core.settings import spell
from rlfw.envs.atari_scores import BASELINES
from rlfw.storage.manifest import ARM

_TASK = ("env.name", "env.game", "env.id", "env.path", "env.label")
_NAMING = (
    *(*_TASK, "env.rewards_path", "env.arms_path", "gin.files"),
    *map(choosing_key, ("buffer", "agent", *COMPONENTS)),
)
# Evaluation leaves training as it is, and more episodes only make its mean more precise.
_BOOKKEEPING = re.compile(
    r"seed|device|run\.(dir|log_every|threads|xla|deterministic|trackers)|eval\.(every|episodes)"
    r"|(checkpoint|debug|wandb|tensorboard|sweep)(\..*)?"
)


def _letters(game: str) -> str:
    return re.sub("[^a-z0-9]", "", game.lower())


_GAMES = {_letters(game): game for game in BASELINES}


@dataclass(frozen=True, order=True)
class Task:
    """Raw scores can be compared only within one."""

    env: str
    title: str

    @property
    def baselines(self) -> Baselines | None:
        return BASELINES.get(self.title) if self.env == "atari" else None


@dataclass(frozen=True, kw_only=True)
class Setup:
    task: Task
    seed: int
    values: Mapping[str, str]
    """By dotted key, as they are typed. Runs of a task with equal values differ only by luck."""
    arm: str | None
    data_file: str | None
    names: Mapping[str, str]
    """The values of the keys that can name code or data."""

    def renamed(self, names: Mapping[str, str]) -> Self:
        """A change of course stays in its value."""
        values = {
            key: value.removesuffix(self.names[key]) + names[key] if key in names else value
            for key, value in self.values.items()
        }
        return dataclasses.replace(self, task=_task({**self.names, **names}), values=values)

    @classmethod
    def of(cls, config: Mapping[str, Any], changes: Any = ()) -> Self:
        """`changes` are the summary's. Raises ValueError if this is no run's config."""
        flat = dict(_flattened(config))
        if type(flat.get("seed")) is not int or not {"env.name", "agent.name"} <= flat.keys():
            raise ValueError("it lacks seed, env.name or agent.name")
        if isinstance(paths := flat.get("env.path"), list) and len(paths) == 1:
            flat["env.path"] = paths[0]
        trackers = flat["run.trackers"] if isinstance(flat.get("run.trackers"), list) else []
        values = {key: spell(value) for key, value in flat.items() if _matters(key, trackers)}
        # A run that changed course is no seed of the setting with which it ended.
        for change in reversed(changes):
            key, step = change["key"], change["step"]
            if key in values and key != "run.steps" and step:
                values[key] = f"{spell(change['old'])} to step {step}, then {values[key]}"
        arm, file = (None if flat.get(k) is None else spell(flat[k]) for k in (ARM, "env.path"))
        names = {key: spell(flat[key]) for key in _NAMING if flat.get(key) is not None}
        return cls(
            task=_task(names),
            seed=flat["seed"],
            values=values,
            arm=arm,
            data_file=file,
            names=names,
        )


def _matters(key: str, trackers: list[Any]) -> bool:
    return not (key in _TASK or _BOOKKEEPING.fullmatch(key) or key.partition(".")[0] in trackers)


def _flattened(section: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _task(names: Mapping[str, str]) -> Task:
    env = names.get("env.name", "null")
    details = [names[key] for key in _TASK[1:] if key in names]
    if env == "atari":
        game = _letters("".join(details))
        return Task(env, _GAMES.get(game, game))
    return Task(env, " ".join(details if env == "gym" and details else [env, *details]))
