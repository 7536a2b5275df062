"""Fits shared and per-arm linear terms from sums, each shrunk as far as the evidence asks."""

from typing import NamedTuple

import numpy as np

from rlfw.core.types import Array

_PENALTIES = np.geomspace(1e8, 1e-4, 25)
# A weak prior for more shrinkage, in units of deviance. It also settles ties.
_RELUCTANCE = 0.1 * np.arange(len(_PENALTIES))
_ROUNDS = 2


class Fit(NamedTuple):
    arms: Array
    """`[arms, 1 + features]`: each arm's intercept and slopes, with the shared ones added."""
    slots: Array
    """`[slots]`."""


def fit_ridge(by_arm: Array, totals: Array) -> Fit:
    """A linear mixed model, whose variances maximise the marginal likelihood (empirical Bayes).

    A row's columns are 1, its features, its slot as one-hot, and its reward. `totals`,
    `[columns, columns]`, sums their products, and `by_arm`, `[arms, 1 + features, columns]`, is
    the top of that for each arm. An arm's slopes pivot on its own mean features, which makes them
    orthogonal to its intercept, so that trying a penalty takes no solve.
    """
    arms, own, columns = by_arm.shape
    rows, counts, sums = totals[0, 0], by_arm[:, 0, 0], by_arm[:, 0]
    # Slopes from fewer rows would explain little, and take most of the time.
    sloped = np.flatnonzero(counts > max(own / 4, 1))
    centres = sums[sloped, 1:own] / counts[sloped, None]
    scatter = by_arm[sloped, 1:]
    scatter -= centres[:, :, None] * sums[sloped, None]
    spreads, axes = np.linalg.eigh(scatter[:, :, 1:own])
    spreads = spreads.clip(0).ravel()
    along = (axes.mT @ scatter).reshape(-1, columns)

    for_intercepts = for_slopes = np.inf
    for _ in range(_ROUNDS):
        left = totals - sums.T @ (sums / (counts + for_intercepts)[:, None])
        left -= along.T @ (along / (spreads + for_slopes)[:, None])
        shared = _fit_shared(left, rows)
        residual = np.append(-shared, 1)
        levels, tilts = sums @ residual, along @ residual
        level_gains, level_costs = _evidence(counts, levels)
        tilt_gains, tilt_costs = _evidence(spreads, tilts)
        gains, costs = level_gains[:, None] + tilt_gains, level_costs[:, None] + tilt_costs
        best = _likeliest(residual @ totals @ residual, gains, costs, rows)
        for_intercepts, for_slopes = _PENALTIES[list(divmod(best, len(_PENALTIES)))]

    weights = np.tile(shared[:own], (arms, 1))
    weights[:, 0] += levels / (counts + for_intercepts)
    slopes = (axes @ (tilts / (spreads + for_slopes)).reshape(*centres.shape, 1))[:, :, 0]
    weights[sloped, 1:] += slopes
    weights[sloped, 0] -= (slopes * centres).sum(1)
    return Fit(weights, shared[own:])


def _fit_shared(totals: Array, rows: float) -> Array:
    """`[columns - 1]`: the level, which is not shrunk, then the features' and slots' terms."""
    means = totals[0, 1:] / totals[0, 0]
    scatter = totals[1:, 1:] - np.outer(means, totals[0, 1:])
    spreads, axes = np.linalg.eigh(scatter[:-1, :-1])
    spreads, tilts = spreads.clip(0), scatter[-1, :-1] @ axes
    penalty = _PENALTIES[_likeliest(scatter[-1, -1], *_evidence(spreads, tilts), rows)]
    slopes = axes @ (tilts / (spreads + penalty))
    return np.append(means[-1] - means[:-1] @ slopes, slopes)


def _evidence(spreads: Array, tilts: Array) -> tuple[Array, Array]:
    """For each penalty, the squared error that orthogonal terms remove, and what they cost."""
    inflation = 1 + spreads / _PENALTIES[:, None]
    return (1 / inflation) @ tilts**2 / _PENALTIES, np.log(inflation).sum(1) + _RELUCTANCE


def _likeliest(error: float, gains: Array, costs: Array, rows: float) -> int:
    """The flat index of the least deviance, with the noise's variance profiled out."""
    if error <= 0:
        return 0
    return int(np.argmin((rows - 1) * np.log(np.maximum(1 - gains / error, 1e-12)) + costs))
