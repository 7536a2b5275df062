"""Joins the curves of a setting's runs into one, with a band."""

from dataclasses import dataclass

import numpy as np

from rlfw.core.objectives import Objective
from rlfw.core.types import Array
from rlfw.report import bootstrap
from rlfw.report.groups import TRAIN_RETURN
from rlfw.report.metrics import Curve
from rlfw.report.runs import Run
from rlfw.report.standings import Standing

_POINTS = 50
_RESAMPLES = 400


@dataclass(frozen=True)
class Band:
    curve: Curve
    """The runs' IQM at each step, and the median time at which they got there."""
    bounds: Array | None
    """`[2, points]`."""


def course(run: Run, objective: Objective) -> Curve:
    """A run's own curve. Single episodes are too noisy, so they are averaged in spans of steps."""
    curve = run.curve(objective.metric)
    if objective is not TRAIN_RETURN or not len(curve.steps):
        return curve
    spans = np.ceil(curve.steps / max(curve.steps[-1], 1) * _POINTS)
    _, span, counts = np.unique(spans, return_inverse=True, return_counts=True)
    return Curve(*(np.bincount(span, column) / counts for column in curve))


def band(standing: Standing, objective: Objective) -> Band | None:
    """Over the scored runs, at the steps that all of them span, so that no seed comes or goes."""
    tasks = [
        [curve for run in group.scores if len((curve := course(run, objective)).steps)]
        for group in standing.groups
    ]
    if not all(tasks):
        return None
    curves = [curve for task in tasks for curve in task]
    ends = [curve.steps[-1] for curve in curves]
    # A finished run keeps its last value, as one game's runs may be shorter than another's.
    start, end = max(c.steps[0] for c in curves), min(ends) if standing.provisional else max(ends)
    if start > end:
        return None
    steps = np.unique(np.concatenate([curve.steps for curve in curves]).clip(start, end))
    if len(steps) > _POINTS:
        steps = np.linspace(start, end, _POINTS)
    seconds = np.median([np.interp(steps, c.steps, c.seconds) for c in curves], axis=0)
    strata = [
        standing.scaled(group.task, np.array([np.interp(steps, c.steps, c.values) for c in task]).T)
        for group, task in zip(standing.groups, tasks, strict=True)
    ]
    bounds = bootstrap.bounds(bootstrap.iqm, strata, _RESAMPLES)
    return Band(Curve(steps, seconds, bootstrap.iqm(strata)), bounds)
