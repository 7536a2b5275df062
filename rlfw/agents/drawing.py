"""Draws actions from probabilities, so that a reported propensity is the true one."""

import numpy as np

from rlfw.core.types import Array, Decision


def draw(
    probabilities: Array,
    rng: np.random.Generator,
    ids: Array | None = None,
    scores: Array | None = None,
) -> Decision:
    """Draws a column for each row of `[rows, actions]`. With `ids`, the action is its id."""
    cumulative = probabilities.cumsum(axis=1)
    point = rng.random((len(cumulative), 1)) * cumulative[:, -1:]
    column = (cumulative <= point).sum(axis=1)
    return Decision(
        action=column if ids is None else ids[column],
        propensity=probabilities[np.arange(len(column)), column],
        probabilities=probabilities,
        scores=scores,
    )
