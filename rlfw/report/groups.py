"""Groups the runs that differ only in their seed, and takes one score from each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlfw.core.objectives import EVAL_RETURN, OBJECTIVES, Objective
from rlfw.report.configs import Task
from rlfw.report.metrics import number
from rlfw.report.naming import Values, names
from rlfw.report.runs import Run
from rlfw.storage.manifest import ARM

TRAIN_RETURN = Objective("train_return", "train/return", "training return", True)
"""For runs without an evaluation: the mean over the last tenth of their steps."""

ALL_OBJECTIVES = (*OBJECTIVES, TRAIN_RETURN)


@dataclass(frozen=True)
class Score:
    value: float
    step: int


@dataclass(frozen=True, kw_only=True)
class Group:
    """One setting on one task."""

    task: Task
    name: str
    values: Values
    runs: Sequence[Run]
    """One per seed."""
    repeats: Sequence[Run]
    """Runs of a seed that another run took further, or as far and later."""
    objective: Objective | None
    """None if no run has a score."""
    scores: Mapping[Run, Score]
    """Of the finished runs. Only if there are none, the latest of those under way."""


def grouped(runs: Sequence[Run]) -> list[Group]:
    alike = defaultdict(list)
    for run in runs:
        alike[run.setup.task, frozenset(run.setup.values.items())].append(run)
    labelled = []
    for members in alike.values():
        first = members[0].setup
        arms = [run.setup.arm for run in members if run.setup.arm]
        labelled.append((first.task, {**first.values, **({ARM: arms[0]} if arms else {})}))
    return list(map(_group, names(labelled), alike.values()))


def _group(name: str, members: Sequence[Run]) -> Group:
    def progress(run: Run) -> tuple[bool, int, bool, float]:
        evaluated = run.summary.get(EVAL_RETURN.key) is not None
        return run.finished, run.steps, evaluated, run.started_at

    by_seed: dict[int, Run] = {}
    for run in sorted(members, key=progress, reverse=True):
        by_seed.setdefault(run.setup.seed, run)
    runs = [by_seed[seed] for seed in sorted(by_seed)]
    counted = [run for run in runs if run.finished] or [run for run in runs if not run.failed]
    objective, scores = _scores(counted)
    return Group(
        task=runs[0].setup.task,
        name=name,
        values=runs[0].setup.values,
        runs=runs,
        repeats=[run for run in members if run is not by_seed[run.setup.seed]],
        objective=objective,
        scores=scores,
    )


def _scores(runs: Sequence[Run]) -> tuple[Objective | None, dict[Run, Score]]:
    for objective in ALL_OBJECTIVES:
        if scores := {run: score for run in runs if (score := _score(run, objective))}:
            return objective, scores
    return None, {}


def _score(run: Run, objective: Objective) -> Score | None:
    if run.finished and objective is not TRAIN_RETURN:
        value = number(run.summary.get(objective.key))
        return None if value is None else Score(value, run.steps)
    steps, _, values = run.curve(objective.metric)
    if not len(steps):
        return None
    latest = values[steps >= 0.9 * steps[-1]] if objective is TRAIN_RETURN else values[-1:]
    return Score(float(latest.mean()), run.steps if run.finished else int(steps[-1]))
