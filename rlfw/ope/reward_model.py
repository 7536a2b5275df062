"""The reward model of the direct and doubly robust estimators."""

import math
from typing import NamedTuple

import numpy as np

from rlfw.core.types import Array

FOLDS = 3
_MAX_FEATURES = 64
_MAX_SLOTS = 128
_MAX_SUMS = 2_500_000  # In each fold: 20 MB.
_BLOCK_ROWS = 16_384  # Rows.
_CLIP = 8.0  # Standard deviations. An outlier must not give a wild prediction.
_PENALTIES = np.geomspace(1e8, 1e-4, 25)
# A weak prior for more shrinkage, in units of deviance. It also settles ties.
_PENALTY_PRIOR = 0.1 * np.arange(len(_PENALTIES))
_ROUNDS = 2


class _RidgeFit(NamedTuple):
    arms: Array
    """`[arms, 1 + features]`: each arm's intercept and slopes, with the shared ones added."""
    slots: Array
    """`[slots]`: each slot's term."""


class RewardModel:
    """Predicts every arm's reward for a logged row, from the log's other rows.

    It is a ridge regression, cross-fitted as in Chernozhukov et al. 2018. Rows that all fall in one
    fold, as a single row does, get their own mean. Every `add` comes before the first `predict`.
    """

    def __init__(self, context_size: int, arms: int, slots: int) -> None:
        self._arms, self._slots = arms, min(slots, _MAX_SLOTS)
        others = self._slots + 1
        affordable = int((math.sqrt(others**2 + 4 * _MAX_SUMS / arms) - others) / 2) - 1
        self._features = min(context_size, _MAX_FEATURES, max(affordable, 0))
        self._signs = np.random.default_rng(0).choice([-1.0, 1.0], context_size)
        own = 1 + self._features
        self._by_arm = np.zeros((FOLDS, arms, own, own + others))
        self._totals = np.zeros((FOLDS, own + others, own + others))
        # Each fold's first reward, so that the sums stay exact for rewards far from 0.
        self._origins = np.full(FOLDS, np.nan)
        self._fits: dict[int, _RidgeFit] = {}

    def add(self, row: Array, context: Array, arm: Array, slot: Array, reward: Array) -> None:
        """Adds rows. `context` is `[rows, context_size]`; the rest `[rows]`. `row` sets folds."""
        if self._fits:
            raise RuntimeError("A RewardModel takes no rows after its first prediction.")
        for start in range(0, len(row), _BLOCK_ROWS):
            self._add(
                *(one[start : start + _BLOCK_ROWS] for one in (row, context, arm, slot, reward))
            )

    def _add(self, row: Array, context: Array, arm: Array, slot: Array, reward: Array) -> None:
        folds, own = folds_of(row), 1 + self._features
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
        """Returns the predicted rewards, `[rows, arms]` in float64."""
        folds, features, slot = folds_of(row), self._project(context), self._capped(slot)
        predictions = np.empty((len(row), self._arms))
        for fold in np.unique(folds).tolist():
            if fold not in self._fits:
                self._fits[fold] = self._fit_without(fold)
            fit, inside = self._fits[fold], folds == fold
            values = features[inside] @ fit.arms.T
            values += fit.slots[slot[inside], None]
            predictions[inside] = values
        return predictions

    def _fit_without(self, held_out: int) -> _RidgeFit:
        filled = np.flatnonzero(~np.isnan(self._origins)).tolist()
        others = [fold for fold in filled if fold != held_out]
        by_arm, totals = np.zeros_like(self._by_arm[0]), np.zeros_like(self._totals[0])
        if not others:
            rows, total = self._totals[held_out, 0, [0, -1]]
            mean = self._origins[held_out] + total / rows if rows else 0.0
            return _RidgeFit(by_arm[:, :, 0], np.full(self._slots, mean))
        origin = self._origins[others[0]]
        for fold in others:
            move = np.eye(len(totals))
            move[0, -1] = self._origins[fold] - origin
            totals += move.T @ self._totals[fold] @ move
            by_arm += self._by_arm[fold]
            by_arm[:, :, -1] += move[0, -1] * self._by_arm[fold, :, :, 0]
        fit = _fit_ridge(by_arm, totals)
        return _RidgeFit(fit.arms, fit.slots + origin)

    def _project(self, context: Array) -> Array:
        """Returns `[rows, 1 + features]`: 1, then the hashed context (Weinberger et al. 2009)."""
        features = np.zeros((len(context), 1 + self._features))
        features[:, 0] = 1
        if not self._features:
            return features
        for start in range(0, len(self._signs), self._features):
            span = slice(start, start + self._features)
            part = context[:, span].clip(-_CLIP, _CLIP) * self._signs[span]
            features[:, 1 : 1 + part.shape[1]] += part
        return features

    def _capped(self, slot: Array) -> Array:
        capped: Array = np.minimum(slot.astype(int), self._slots - 1)
        return capped


def folds_of(row: Array, count: int = FOLDS) -> Array:
    """Deals each `count` rows to as many folds, in a scrambled turn, since logs can be periodic."""
    block, place = np.divmod(row.astype(np.uint64), count)
    mixed = block * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 31)) * np.uint64(0xBF58476D1CE4E5B9)
    folds: Array = (((mixed >> 32) + place) % count).astype(int)
    return folds


def _fit_ridge(by_arm: Array, totals: Array) -> _RidgeFit:
    """Fits a linear mixed model, with the variances of maximal marginal likelihood.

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
    eigenvalues, eigenvectors = np.linalg.eigh(scatter[:, :, 1:own])
    eigenvalues = eigenvalues.clip(0).ravel()
    rotated = (eigenvectors.mT @ scatter).reshape(-1, columns)

    intercept_penalty = slope_penalty = np.inf
    for _ in range(_ROUNDS):
        remaining = totals - sums.T @ (sums / (counts + intercept_penalty)[:, None])
        remaining -= rotated.T @ (rotated / (eigenvalues + slope_penalty)[:, None])
        shared = _fit_shared(remaining, rows)
        residual = np.append(-shared, 1)
        arm_residuals, projections = sums @ residual, rotated @ residual
        intercept_gains, intercept_costs = _evidence(counts, arm_residuals)
        slope_gains, slope_costs = _evidence(eigenvalues, projections)
        gains, costs = (
            intercept_gains[:, None] + slope_gains,
            intercept_costs[:, None] + slope_costs,
        )
        best = _best_penalty(residual @ totals @ residual, gains, costs, rows)
        intercept_penalty, slope_penalty = _PENALTIES[list(divmod(best, len(_PENALTIES)))]

    weights = np.tile(shared[:own], (arms, 1))
    weights[:, 0] += arm_residuals / (counts + intercept_penalty)
    slopes = (
        eigenvectors @ (projections / (eigenvalues + slope_penalty)).reshape(*centres.shape, 1)
    )[:, :, 0]
    weights[sloped, 1:] += slopes
    weights[sloped, 0] -= (slopes * centres).sum(1)
    return _RidgeFit(weights, shared[own:])


def _fit_shared(totals: Array, rows: float) -> Array:
    """Fits `[columns - 1]` terms: an intercept that is not shrunk, the features' and the slots'."""
    means = totals[0, 1:] / totals[0, 0]
    scatter = totals[1:, 1:] - np.outer(means, totals[0, 1:])
    eigenvalues, eigenvectors = np.linalg.eigh(scatter[:-1, :-1])
    eigenvalues, projections = eigenvalues.clip(0), scatter[-1, :-1] @ eigenvectors
    penalty = _PENALTIES[_best_penalty(scatter[-1, -1], *_evidence(eigenvalues, projections), rows)]
    slopes = eigenvectors @ (projections / (eigenvalues + penalty))
    return np.append(means[-1] - means[:-1] @ slopes, slopes)


def _evidence(eigenvalues: Array, projections: Array) -> tuple[Array, Array]:
    """For each penalty, the squared error that orthogonal terms remove, and what they cost."""
    inflation = 1 + eigenvalues / _PENALTIES[:, None]
    return (1 / inflation) @ projections**2 / _PENALTIES, np.log(inflation).sum(1) + _PENALTY_PRIOR


def _best_penalty(error: float, gains: Array, costs: Array, rows: float) -> int:
    """The flat index of the least deviance, with the noise's variance profiled out."""
    if error <= 0:
        return 0
    return int(np.argmin((rows - 1) * np.log(np.maximum(1 - gains / error, 1e-12)) + costs))
