"""Splits a saved config into its task, its seed, and the settings that bear on the result."""

import dataclasses
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from rlfw.config.plugins import choosing_key, sound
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


_FILES = ("gin.files", "env.path", "env.rewards_path", "env.arms_path")
_DIGITS = 6


@dataclass(frozen=True)
class Named:
    """What one run says of the content behind its config's keys."""

    values: Mapping[str, str]
    summary: Mapping[str, Any]
    started: bool


def labels(runs: Sequence[Named]) -> list[dict[str, str]]:
    """For each run, oldest first, new values for some keys.

    A name that has had several contents gets its hash, as in `mine#3fa2c1`. Files with one content
    share the first of their names.
    """
    found = [dict(run.values) for run in runs]
    for hashes in (
        [_plugins(run.summary) for run in runs],
        [_sources(run.summary) for run in runs],
    ):
        known: defaultdict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
        for values, own in zip(found, hashes, strict=True):
            for key, content in own.items():
                contents = known[key, values.get(key)]
                contents.pop(content, None)  # So that the newest comes last.
                contents[content] = None
        shared: dict[tuple[str, str], str] = {}
        for run, values, own in zip(runs, found, hashes, strict=True):
            for key, name in values.items():
                if not (contents := known.get((key, name), {})):
                    continue
                # A run that has no record is taken to match, where that leaves no doubt.
                guess = list(contents)[-1] if len(contents) == 1 or not run.started else ""
                if not (content := own.get(key, guess)):
                    continue
                label = f"{name}#{content[:_DIGITS]}" if len(contents) > 1 else name
                values[key] = shared.setdefault((key, content), label) if key in _FILES else label
    return [
        {key: label for key, label in values.items() if label != run.values[key]}
        for run, values in zip(runs, found, strict=True)
    ]


def _plugins(summary: Mapping[str, Any]) -> dict[str, str]:
    return {
        choosing_key(kind): _after_edits(str(record["sha256"]), record["name"], summary)
        for record in sound(summary.get("plugins"))
        for part in record["parts"]
        if (kind := part.partition("=")[0]) != "tracker"
    }


def _sources(summary: Mapping[str, Any]) -> dict[str, str]:
    sources = summary.get("sources")
    pairs = sources.items() if isinstance(sources, dict) else ()
    return {key: _after_edits(str(content), key, summary) for key, content in pairs}


def _after_edits(content: str, name: str, summary: Mapping[str, Any]) -> str:
    """A run that was resumed after an edit is a seed of neither version."""
    edits = summary.get("edits")
    earlier = edits.get(name) if isinstance(edits, dict) else None
    return hashlib.sha256(f"{earlier} {content}".encode()).hexdigest() if earlier else content
