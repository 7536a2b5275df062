"""Exploration rules: from predicted rewards to action probabilities."""

from types import ModuleType

import numpy as np

from rlfw.core.types import Array


def inverse_gap_weighting(scores: Array, gamma: float, xp: ModuleType = np) -> Array:
    """SquareCB (Foster and Rakhlin 2020), from and to `[rows, arms]`.

    An arm that trails the best by `gap` gets `1 / (arms + gamma * gap)`. The best share the rest.
    With TensorFlow's NumPy as `xp`, it runs inside a graph.
    """
    gaps = xp.max(scores, axis=1, keepdims=True) - scores
    base = 1 / (scores.shape[1] + gamma * gaps)
    best = 1 - xp.sign(gaps)
    rest = (1 - xp.sum(base, axis=1, keepdims=True)) / xp.sum(best, axis=1, keepdims=True)
    probabilities: Array = base + best * rest
    return probabilities
