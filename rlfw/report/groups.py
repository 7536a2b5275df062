"""Groups the runs that differ only in their seed, scores each run, and names each group."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from rlfw.agents.policy.settings import SACSettings
from rlfw.agents.q.settings import QSettings
from rlfw.core.objectives import ALL_OBJECTIVES, EVAL_RETURN, OBJECTIVES, Objective
from rlfw.envs.settings import AtariSettings
from rlfw.report.configs import INIT_FROM, Task
from rlfw.report.runs import Run, finite_number
from rlfw.storage.manifest import ARM

Values = Mapping[str, str]

UNSET = "unset"
_AGENT, _BUFFER = "agent.name", "buffer.name"
_CHOICES = (ARM, _AGENT, _BUFFER)
_PRESETS = {
    f"env.{name}": f"env.{preset}"
    for preset, names in AtariSettings.presets.items()
    for name in names
}
_FINE_TUNING = [f"agent.{name}" for name in (*QSettings.fine_tuning, *SACSettings.fine_tuning)]
_MAX_KEYS = 5


@dataclass(frozen=True)
class Score:
    value: float
    step: int


@dataclass(frozen=True, kw_only=True)
class Group:
    """The runs of one setting on one task."""

    task: Task
    name: str
    values: Values
    runs: Sequence[Run]
    """One run per seed."""
    repeats: Sequence[Run]
    """Runs of a seed that another run took further, or as far and later."""
    objective: Objective | None
    """The kind of score that the runs have, or None if no run has one."""
    scores: Mapping[Run, Score]
    """The finished runs' scores or, if no run has finished, the unfinished runs' latest."""


def group_runs(runs: Sequence[Run], objective: Objective | None = None) -> list[Group]:
    """Without an `objective`, each group is scored by the first usual one that it has."""
    alike = defaultdict(list)
    for run in runs:
        alike[run.config.task, frozenset(run.config.values.items())].append(run)
    labelled = []
    for members in alike.values():
        first = members[0].config
        arms = [run.config.arm for run in members if run.config.arm]
        labelled.append((first.task, {**first.values, **({ARM: arms[0]} if arms else {})}))
    objectives = [objective] if objective else ALL_OBJECTIVES
    named = zip(_names(labelled), alike.values(), strict=True)
    return [_group(name, members, objectives) for name, members in named]


def _group(name: str, members: Sequence[Run], objectives: Sequence[Objective]) -> Group:
    def progress(run: Run) -> tuple[bool, int, bool, float]:
        evaluated = run.summary.get(EVAL_RETURN.key) is not None
        return run.finished, run.steps, evaluated, run.started_at

    by_seed: dict[int, Run] = {}
    for run in sorted(members, key=progress, reverse=True):
        by_seed.setdefault(run.config.seed, run)
    runs = [by_seed[seed] for seed in sorted(by_seed)]
    counted = [run for run in runs if run.finished] or [run for run in runs if not run.failed]
    objective, scores = _scores(counted, objectives)
    return Group(
        task=runs[0].config.task,
        name=name,
        values=runs[0].config.values,
        runs=runs,
        repeats=[run for run in members if run is not by_seed[run.config.seed]],
        objective=objective,
        scores=scores,
    )


def _scores(
    runs: Sequence[Run], objectives: Sequence[Objective]
) -> tuple[Objective | None, dict[Run, Score]]:
    for objective in objectives:
        if scores := {run: score for run in runs if (score := _score(run, objective))}:
            return objective, scores
    return None, {}


def _score(run: Run, objective: Objective) -> Score | None:
    if run.finished and objective in OBJECTIVES:
        value = finite_number(run.summary.get(objective.key))
        return None if value is None else Score(value, run.steps)
    curve = run.curve(objective.metric)
    if (value := curve.final_value(objective.metric)) is None:
        return None
    return Score(value, run.steps if run.finished else int(curve.steps[-1]))


def differing_keys(settings: Collection[Values]) -> list[str]:
    """The keys whose values are not the same in all, in the config's order."""
    keys = dict.fromkeys(key for values in settings for key in values)
    return [key for key in keys if len({values.get(key) for values in settings}) > 1]


def _names(settings: Sequence[tuple[Task, Values]]) -> list[str]:
    """Names each setting by the values that tell it from the others.

    Names are distinct within a task, and a setting has one name in all the tasks of an env.
    The values include the label of an arm, where there is one.
    """
    named: dict[int, str] = {}
    for env in {task.env for task, _ in settings}:
        family = {place: each for place, each in enumerate(settings) if each[0].env == env}
        distinguishing = _distinguishing(list(family.values()))
        needed = _needed(distinguishing)
        for (place, (_, values)), parts in zip(family.items(), distinguishing, strict=True):
            parts = parts or {key: values[key] for key in _CHOICES if key in values}
            named[place] = _name(parts, needed)
    return [named[place] for place in range(len(settings))]


def _causes(key: str) -> tuple[str, ...]:
    """The choices that bring a value for `key` with them."""
    if key in _CHOICES:
        return _CHOICES[: _CHOICES.index(key)]
    if key in _FINE_TUNING:
        return ARM, _AGENT, INIT_FROM
    if key in _PRESETS:
        return ARM, _AGENT, _PRESETS[key]
    return _CHOICES if key.startswith("buffer.") else (ARM, _AGENT)


def _distinguishing(settings: Sequence[tuple[Task, Values]]) -> Sequence[Values]:
    """Each setting's values that follow neither from its task nor from its other choices."""
    parts: list[dict[str, str]] = [{} for _ in settings]
    keys = differing_keys([values for _, values in settings])
    for key in dict.fromkeys([*_CHOICES, *keys]):
        causes = _causes(key)
        cells = [tuple(map(values.get, causes)) for _, values in settings]
        seen = defaultdict(set)
        for cell, (task, values) in zip(cells, settings, strict=True):
            # A choice counts across tasks. Another value that follows the task is a tuning.
            seen[cell, None if key in _CHOICES else task].add(values.get(key))
        varied = {cell for (cell, _), found in seen.items() if len(found) > 1}
        for part, cell, (_, values) in zip(parts, cells, settings, strict=True):
            if (key in values) if key == ARM else (cell in varied):
                part[key] = values.get(key, UNSET)
    return parts


def _needed(settings: Sequence[Values]) -> set[str]:
    """A set of keys that is enough to tell all of `settings` apart."""
    needed, kinds = set(_CHOICES), [tuple(map(parts.get, _CHOICES)) for parts in settings]
    for key in differing_keys(settings):
        finer = [(*kind, parts.get(key)) for kind, parts in zip(kinds, settings, strict=True)]
        if len(set(finer)) > len(set(kinds)):
            needed, kinds = needed | {key}, finer
    return needed


def _name(parts: Values, needed: Collection[str]) -> str:
    kept = [key for key in parts if key in needed or len(parts) <= _MAX_KEYS] or list(parts)[:1]
    words = [
        parts[key] if key == ARM else f"{key.removesuffix('.name')}={parts[key]}" for key in kept
    ]
    if len(kept) < len(parts):
        words.append(f"(+{len(parts) - len(kept)} more)")
    return " ".join(words)
