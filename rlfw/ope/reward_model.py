"""The reward model of the direct and doubly robust estimators."""

import math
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


_FOLDS = 3
_MOST_FEATURES = 64
_MOST_SLOTS = 128
_MOST_SUMS = 2_500_000  # In each fold: 20 MB.
_BLOCK = 16_384  # Rows.
_FURTHEST = 8.0  # Standard deviations. A wild cell must not give a wild prediction.


class RewardModel:
    """A ridge regression, cross-fitted as in Chernozhukov et al. 2018.

    The one exception is a log whose rows all fall in one fold, as a single row does: with nothing
    else to go on, they get their own mean. Every `add` comes before the first `predict`.
    """

    def __init__(self, context_size: int, arms: int, slots: int) -> None:
        self._arms, self._slots = arms, min(slots, _MOST_SLOTS)
        others = self._slots + 1
        affordable = int((math.sqrt(others**2 + 4 * _MOST_SUMS / arms) - others) / 2) - 1
        self._features = min(context_size, _MOST_FEATURES, max(affordable, 0))
        self._signs = np.random.default_rng(0).choice([-1.0, 1.0], context_size)
        own = 1 + self._features
        self._by_arm = np.zeros((_FOLDS, arms, own, own + others))
        self._totals = np.zeros((_FOLDS, own + others, own + others))
        # Each fold's first reward, so that the sums stay exact for rewards far from 0.
        self._origins = np.full(_FOLDS, np.nan)
        self._fits: dict[int, Fit] = {}

    def add(self, row: Array, context: Array, arm: Array, slot: Array, reward: Array) -> None:
        """`context` is `[rows, context_size]`, the others `[rows]`. `row` decides the fold."""
        if self._fits:
            raise RuntimeError("A RewardModel takes no rows after its first prediction.")
        for start in range(0, len(row), _BLOCK):
            self._add(*(one[start : start + _BLOCK] for one in (row, context, arm, slot, reward)))

    def _add(self, row: Array, context: Array, arm: Array, slot: Array, reward: Array) -> None:
        folds, own = _folds(row), 1 + self._features
        columns = np.zeros((len(row), self._totals.shape[1]))
        columns[:, :own] = self._project(context)
        columns[np.arange(len(row)), own + self._capped(slot)] = 1
        for fold in np.unique(folds):
            inside = folds == fold
            if np.isnan(self._origins[fold]):
                self._origins[fold] = reward[inside.argmax()]
            columns[inside, -1] = reward[inside].astype(float) - self._origins[fold]
            part = columns[inside]
            self._totals[fold] += part.T @ part
        groups = folds * self._arms + arm.astype(int)
        order = np.argsort(groups, kind="stable")
        groups, starts, sizes = np.unique(groups[order], return_index=True, return_counts=True)
        # Groups of one size share a batched product, so that many arms need no long loop.
        for size in np.unique(sizes):
            alike = sizes == size
            parts = columns[order[starts[alike, None] + np.arange(size)]]
            self._by_arm[np.divmod(groups[alike], self._arms)] += parts[:, :, :own].mT @ parts

    def predict(self, row: Array, context: Array, slot: Array) -> Array:
        """`[rows, arms]`, float64."""
        folds, features, slot = _folds(row), self._project(context), self._capped(slot)
        predictions = np.empty((len(row), self._arms))
        for fold in np.unique(folds).tolist():
            if fold not in self._fits:
                self._fits[fold] = self._fit_without(fold)
            fit, inside = self._fits[fold], folds == fold
            values = features[inside] @ fit.arms.T
            values += fit.slots[slot[inside], None]
            predictions[inside] = values
        return predictions

    def _fit_without(self, held_out: int) -> Fit:
        filled = np.flatnonzero(~np.isnan(self._origins)).tolist()
        others = [fold for fold in filled if fold != held_out]
        by_arm, totals = np.zeros_like(self._by_arm[0]), np.zeros_like(self._totals[0])
        if not others:
            rows, total = self._totals[held_out, 0, [0, -1]]
            mean = self._origins[held_out] + total / rows if rows else 0.0
            return Fit(by_arm[:, :, 0], np.full(self._slots, mean))
        origin = self._origins[others[0]]
        for fold in others:
            move = np.eye(len(totals))
            move[0, -1] = self._origins[fold] - origin
            totals += move.T @ self._totals[fold] @ move
            by_arm += self._by_arm[fold]
            by_arm[:, :, -1] += move[0, -1] * self._by_arm[fold, :, :, 0]
        fit = fit_ridge(by_arm, totals)
        return Fit(fit.arms, fit.slots + origin)

    def _project(self, context: Array) -> Array:
        """`[rows, 1 + features]`: a 1, then the context, hashed as in Weinberger et al. 2009."""
        features = np.zeros((len(context), 1 + self._features))
        features[:, 0] = 1
        for start in range(0, len(self._signs), self._features) if self._features else ():
            span = slice(start, start + self._features)
            part = context[:, span].clip(-_FURTHEST, _FURTHEST) * self._signs[span]
            features[:, 1 : 1 + part.shape[1]] += part
        return features

    def _capped(self, slot: Array) -> Array:
        capped: Array = np.minimum(slot.astype(int), self._slots - 1)
        return capped


def _folds(row: Array) -> Array:
    """Each three rows go one to a fold, in a scrambled turn, since a log may have a period."""
    block, place = np.divmod(row.astype(np.uint64), _FOLDS)
    mixed = block * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 31)) * np.uint64(0xBF58476D1CE4E5B9)
    folds: Array = (((mixed >> 32) + place) % _FOLDS).astype(int)
    return folds
