"""Joins the curves of a setting's runs into one, with a band."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from rlfw.core.objectives import Objective
from rlfw.core.types import Array
from rlfw.report import bootstrap
from rlfw.report.groups import TRAIN_RETURN
from rlfw.report.metrics import Curve
from rlfw.report.runs import Run
from rlfw.report.standings import Standing

Axis = Literal["steps", "seconds"]

_POINTS = 50
_RESAMPLES = 400


@dataclass(frozen=True)
class Band:
    x: Array
    iqm: Array
    bounds: Array | None
    """`[2, points]`."""


def course(run: Run, objective: Objective, axis: Axis) -> tuple[Array, Array]:
    """A run's own curve. Single episodes are too noisy, so they are averaged in spans of steps."""
    curve = run.curve(objective.metric)
    if objective is TRAIN_RETURN and len(curve.steps):
        spans = np.ceil(curve.steps / max(curve.steps[-1], 1) * _POINTS)
        _, span, counts = np.unique(spans, return_inverse=True, return_counts=True)
        curve = Curve(*(np.bincount(span, column) / counts for column in curve))
    return getattr(curve, axis), curve.values


def band(standing: Standing, objective: Objective, axis: Axis) -> Band | None:
    """Over the scored runs, where all of them have a value, so that no seed comes or goes.

    A finished run keeps its last value until the slowest has finished too.
    """
    tasks = [
        {run: line for run in group.scores if len((line := course(run, objective, axis))[0])}
        for group in standing.groups
    ]
    if not all(tasks):
        return None
    places = {run: x for lines in tasks for run, (x, _) in lines.items()}
    grid = np.unique(np.concatenate(list(places.values())))
    end = min((x[-1] for run, x in places.items() if not run.finished), default=grid[-1])
    grid = grid[(grid >= max(x[0] for x in places.values())) & (grid <= end)]
    if not len(grid):
        return None
    if len(grid) > _POINTS:
        grid = np.linspace(grid[0], grid[-1], _POINTS)
    strata = [
        standing.scaled(group.task, np.stack([np.interp(grid, *xy) for xy in lines.values()], -1))
        for group, lines in zip(standing.groups, tasks, strict=True)
    ]
    return Band(grid, bootstrap.iqm(strata), bootstrap.bounds(bootstrap.iqm, strata, _RESAMPLES))
