"""Exploration rules: from predicted rewards to action probabilities."""

from rlfw.core.types import Array


def inverse_gap_weighting(scores: Array, gamma: float) -> Array:
    """SquareCB (Foster and Rakhlin 2020), from and to `[rows, arms]`.

    An arm that trails the best by `gap` gets `1 / (arms + gamma * gap)`. The best share the rest.
    """
    gaps = scores.max(axis=1, keepdims=True) - scores
    base = 1 / (scores.shape[1] + gamma * gaps)
    best = gaps == 0
    rest = (1 - base.sum(axis=1, keepdims=True)) / best.sum(axis=1, keepdims=True)
    probabilities: Array = base + best * rest
    return probabilities
