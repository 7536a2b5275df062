"""Scores many rows against many arms of a linear model, in a few large matrix products."""

import functools
from dataclasses import dataclass

import numpy as np

from rlfw.agents.bandit.exploration import Menu, normals
from rlfw.core.types import Array

# Thompson's draws are compared in blocks of this many numbers, which stay in the cache.
_BLOCK_ENTRIES = 2**16


@dataclass(frozen=True)
class ArmPosteriors:
    """Each arm's Gaussian over its weights on `[context, 1]`."""

    means: Array
    """`[arms, size]`."""
    roots: Array
    """`[arms, size, factors]`: of the covariances."""
    intercepts: Array | None
    """Where the arms share the factors, the deviation of each arm's own level."""

    @functools.cached_property
    def _covariances(self) -> Array:
        """`[pairs of features, arms]`, with each pair once."""
        first, second = np.triu_indices(self.means.shape[1])
        pairs = (self.roots @ self.roots.mT)[:, first, second] * np.where(first == second, 1, 2)
        return np.ascontiguousarray(pairs.T)

    def deviation(self, contexts: Array) -> Array:
        """`[rows, arms]`. Pairs that are 0 in every row, as two categories are, cost nothing."""
        first, second = np.triu_indices(contexts.shape[1])
        filled = (contexts != 0).astype(np.float32)
        used = np.flatnonzero((filled.T @ filled)[first, second])
        variance = (contexts[:, first[used]] * contexts[:, second[used]]) @ self._covariances[used]
        own = 0 if self.intercepts is None else self.intercepts**2
        deviation: Array = np.sqrt(np.maximum(variance, 0) + own)
        return deviation

    def thompson(
        self, contexts: Array, mean: Array, menu: Menu, alpha: float, samples: int, seed: int
    ) -> Array:
        """As `Menu.thompson`, with the same draws."""
        factors = 0 if self.intercepts is None else self.roots.shape[2]
        own, shared = normals(menu.ids, factors, samples, seed)
        mean, wins = np.where(menu.available, mean, -np.inf), np.zeros(mean.shape)
        if self.intercepts is None:
            spread, draws = alpha * self.deviation(contexts), np.ascontiguousarray(own.T)
        else:
            draws = np.ascontiguousarray((alpha * (self.roots @ shared)).T)
            draws[:, -1] += alpha * own.T * self.intercepts
        step = _BLOCK_ENTRIES // mean.shape[1] + 1
        for start in range(0, len(mean), step):
            rows = slice(start, start + step)
            each = np.arange(len(mean))[rows]
            for draw in draws:
                values = spread[rows] * draw if self.intercepts is None else contexts[rows] @ draw
                values += mean[rows]
                wins[each, values.argmax(axis=1)] += 1
        return wins / samples
