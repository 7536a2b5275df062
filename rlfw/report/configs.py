"""Splits a saved config into its task, its seed, and the settings that bear on the result.

Code and data count by their content, so that an edit separates old runs from new ones.
"""

import dataclasses
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rlfw.config.plugins import choosing_key, sound
from rlfw.config.registry import COMPONENTS
from rlfw.core.extensions import Baselines
from rlfw.core.objectives import Objective, objective_named
from rlfw.core.settings import spell
from rlfw.envs.atari_scores import BASELINES
from rlfw.storage.manifest import ARM

_TASK = ("env.name", "env.game", "env.id", "env.path", "env.label")
_DATA = ("env.path", "env.rewards_path", "env.arms_path")
_FILES = ("gin.files", *_DATA)
INIT_FROM = "run.init_from"
_NAMING = (*_TASK, *_FILES, "agent.function", *map(choosing_key, ("buffer", "agent", *COMPONENTS)))
_HASH_DIGITS = 6
# Evaluation leaves training as it is, and more episodes only make its mean more precise.
_BOOKKEEPING = re.compile(
    r"seed|device|eval\.(every|episodes)"
    r"|run\.(dir|stop_at|log_every|threads|xla|distinct_patches|deterministic|trackers)"
    r"|(checkpoint|debug|wandb|tensorboard|sweep)(\..*)?"
)


def _letters(game: str) -> str:
    return re.sub("[^a-z0-9]", "", game.lower())


_GAMES = {_letters(game): game for game in BASELINES}


@dataclass(frozen=True, order=True)
class Task:
    """An env with its game, id or data. Raw scores are comparable only within one task."""

    env: str
    title: str

    @property
    def baselines(self) -> Baselines | None:
        return BASELINES.get(self.title) if self.env == "atari" else None


@dataclass(frozen=True, kw_only=True)
class SplitConfig:
    """A run's config, split into what identifies its task, its seed and its setting."""

    task: Task
    seed: int
    values: Mapping[str, str]
    """The setting's values as typed, by dotted key. Runs with equal values differ only by luck."""
    arm: str | None
    data_files: Mapping[str, str]
    """The key that names each of the run's data files, by the file's name."""
    names: Mapping[str, str]
    """The values of the keys that can name code or data."""
    objective: Objective | None
    """The metric that `sweep.objective` names."""

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Returns a copy with new names for code or data. A value keeps its history of resumes."""
        values = {
            key: value.removesuffix(self.names[key]) + names[key] if key in names else value
            for key, value in self.values.items()
        }
        return dataclasses.replace(self, task=_task({**self.names, **names}), values=values)

    @classmethod
    def of(cls, config: Mapping[str, Any], changes: Any = ()) -> Self:
        """Splits `config`, given its summary's `changes`. Raises ValueError if it is no run's."""
        flat = dict(_flattened(config))
        if type(flat.get("seed")) is not int or not {"env.name", "agent.name"} <= flat.keys():
            raise ValueError("it lacks seed, env.name or agent.name")
        if isinstance(paths := flat.get("env.path"), list) and len(paths) == 1:
            flat["env.path"] = paths[0]
        if flat["env.name"] in ("atari", "gym"):  # A plugin's env may have workers of another kind.
            flat.pop("env.workers", None)
        trackers = flat["run.trackers"] if isinstance(flat.get("run.trackers"), list) else []
        values = {key: spell(value) for key, value in flat.items() if _matters(key, trackers)}
        # A run whose settings a resume changed is not a seed of the setting with which it ended.
        for change in reversed(changes):
            key, step = change["key"], change["step"]
            if key in values and key != "run.steps" and step:
                values[key] = f"{spell(change['old'])} to step {step}, then {values[key]}"
        arm = None if flat.get(ARM) is None else spell(flat[ARM])
        names = {key: spell(flat[key]) for key in _NAMING if flat.get(key) is not None}
        return cls(
            task=_task(names),
            seed=flat["seed"],
            values=values,
            arm=arm,
            data_files=dict(_data_files(flat)),
            names=names,
            objective=objective_named(str(metric), maximize=flat.get("sweep.goal") != "minimize")
            if (metric := flat.get("sweep.objective"))
            else None,
        )


def _data_files(flat: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for key in _DATA:
        paths = flat.get(key) or []
        for path in paths if isinstance(paths, list) else [paths]:
            yield Path(str(path)).name, key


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


@dataclass(frozen=True)
class ContentRecord:
    """A run's names for its code and data, and the summary that holds their hashes."""

    values: Mapping[str, str]
    summary: Mapping[str, Any]
    started: bool


def content_labels(runs: Sequence[ContentRecord]) -> list[dict[str, str]]:
    """Returns each run's new names for code and data, by key. `runs` come oldest first.

    A name that has had several contents gets its hash, as in `mine#3fa2c1`. Files with one content
    share the first of their names.
    """
    names = [dict(run.values) for run in runs]
    _add_hashes(runs, names, [_plugin_hashes(run.summary) for run in runs])
    _add_hashes(runs, names, [_source_hashes(run.summary) for run in runs])
    return [
        {key: label for key, label in own.items() if label != run.values[key]}
        for run, own in zip(runs, names, strict=True)
    ]


def _add_hashes(
    runs: Sequence[ContentRecord], names: list[dict[str, str]], hashes: list[dict[str, str]]
) -> None:
    """Relabels `names` in place. `names` and `hashes` have a mapping by key for each run."""
    known: defaultdict[tuple[str, str | None], dict[str, None]] = defaultdict(dict)
    for values, own in zip(names, hashes, strict=True):
        for key, content in own.items():
            contents = known[key, values.get(key)]
            contents.pop(content, None)  # So that the newest comes last.
            contents[content] = None
    shared: dict[tuple[str, str], str] = {}
    for run, values, own in zip(runs, names, hashes, strict=True):
        for key, name in values.items():
            if not (contents := known.get((key, name), {})):
                continue
            # A run that has no record is taken to match, where that leaves no doubt.
            guess = list(contents)[-1] if len(contents) == 1 or not run.started else ""
            if not (content := own.get(key, guess)):
                continue
            label = f"{name}#{content[:_HASH_DIGITS]}" if len(contents) > 1 else name
            values[key] = shared.setdefault((key, content), label) if key in _FILES else label


def _plugin_hashes(summary: Mapping[str, Any]) -> dict[str, str]:
    return {
        choosing_key(kind): _after_edits(str(record["sha256"]), record["name"], summary)
        for record in sound(summary.get("plugins"))
        for part in record["parts"]
        if (kind := part.partition("=")[0]) != "tracker"
    }


def _source_hashes(summary: Mapping[str, Any]) -> dict[str, str]:
    sources = summary.get("sources")
    pairs = sources.items() if isinstance(sources, dict) else ()
    return {key: _after_edits(str(content), key, summary) for key, content in pairs}


def _after_edits(content: str, name: str, summary: Mapping[str, Any]) -> str:
    """Mixes earlier hashes into `content`: a run resumed after an edit matches neither version."""
    edits = summary.get("edits")
    earlier = edits.get(name) if isinstance(edits, dict) else None
    return hashlib.sha256(f"{earlier} {content}".encode()).hexdigest() if earlier else content
