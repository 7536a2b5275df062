"""Joins the learning curves of a setting's runs into one with an interval."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlfw.core.objectives import (
    EVAL_RETURN,
    TRAIN_RETURN,
    Objective,
    is_per_episode,
    objective_named,
)
from rlfw.core.types import Array
from rlfw.report import statistics
from rlfw.report.comparison import Report
from rlfw.report.rankings import Ranking, RankingRow
from rlfw.report.runs import Curve, Run

RETURNS = (EVAL_RETURN, TRAIN_RETURN)
_POINTS = 50
_RESAMPLES = 400


@dataclass(frozen=True)
class Band:
    """The learning curves of a setting's runs, joined into one with a 95% interval."""

    curve: Curve
    """The runs' IQM at each step, and the median time at which they got there."""
    bounds: Array | None
    """The interval, `[2, points]`, or None if there are too few runs."""
    seeds: int
    """The fewest runs that have this curve on any task."""


def run_curve(run: Run, objective: Objective) -> Curve:
    """A run's own curve. Single episodes are too noisy, so they are averaged in spans of steps."""
    curve = run.curve(objective.metric)
    if not is_per_episode(objective.metric) or not len(curve.steps):
        return curve
    spans = np.ceil(curve.steps / max(curve.steps[-1], 1) * _POINTS)
    _, span, counts = np.unique(spans, return_inverse=True, return_counts=True)
    return Curve(*(np.bincount(span, column) / counts for column in curve))


def band(row: RankingRow, objective: Objective) -> Band | None:
    """Joins the scored runs' curves, at the steps that all span, so that no seed comes or goes."""
    tasks = [
        [curve for run in group.scores if len((curve := run_curve(run, objective)).steps)]
        for group in row.groups
    ]
    if not all(tasks):
        return None
    curves = [curve for task in tasks for curve in task]
    ends = [curve.steps[-1] for curve in curves]
    # A finished run keeps its last value, as one game's runs may be shorter than another's.
    start, end = max(c.steps[0] for c in curves), min(ends) if row.provisional else max(ends)
    if start > end:
        return None
    steps = np.unique(np.concatenate([curve.steps for curve in curves]).clip(start, end))
    if len(steps) > _POINTS:
        steps = np.linspace(start, end, _POINTS)
    seconds = np.median([np.interp(steps, c.steps, c.seconds) for c in curves], axis=0)
    strata = [np.array([np.interp(steps, c.steps, c.values) for c in task]).T for task in tasks]
    if objective in RETURNS:
        strata = [row.scaled(g.task, own) for g, own in zip(row.groups, strata, strict=True)]
    bounds = statistics.bounds(statistics.iqm, strata, _RESAMPLES)
    return Band(Curve(steps, seconds, statistics.iqm(strata)), bounds, min(map(len, tasks)))


def curve_objectives(report: Report, ranking: Ranking) -> list[Objective]:
    """Lists what a ranking has curves of. Its own objective is first."""
    # Evaluations may be few and far between.
    denser = [TRAIN_RETURN] * (ranking.objective is EVAL_RETURN and not ranking.normalized)
    usual = [ranking.objective, *denser]
    more = (name for name in report.metrics if name not in (one.metric for one in usual))
    return [*usual, *map(objective_named, more)]


def curve_points(report: Report) -> Iterator[dict[str, Any]]:
    """Yields each point of each curve, as a row of a table."""
    for ranking in report.rankings:
        for objective, row in itertools.product(curve_objectives(report, ranking), ranking.rows):
            if not (joined := band(row, objective)):
                continue
            heading = {"task": ranking.title, "metric": objective.metric, "setting": row.name}
            for index, (step, seconds, iqm) in enumerate(zip(*joined.curve, strict=True)):
                low, high = (None, None) if joined.bounds is None else joined.bounds[:, index]
                figures = {"step": round(step), "seconds": round(seconds, 3), "iqm": iqm}
                yield heading | figures | {"low": low, "high": high, "seeds": joined.seeds}
