"""Exploration rules, which turn the arms' estimated rewards into action probabilities.

Arrays are float64 `[rows, arms]`. `xp` is NumPy, or TensorFlow's NumPy inside an exported graph.
"""

import functools
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from rlfw.core.seeding import generator
from rlfw.core.types import Array

# An arm's own draws depend on its id modulo two primes, and so not on which other arms there are.
_PRIMES = (503, 509)
_ONE = np.float64(1)


@dataclass(frozen=True)
class Uncertainty:
    """The Gaussian error of estimates: `own * an arm's normal + shared @ common normals`."""

    own: Array
    shared: Array | None = None
    """`[rows, arms, factors]`."""
    noise: Array | np.float64 = _ONE
    """A factor on `own` and `shared`, for each arm."""

    def deviation(self, xp: ModuleType = np) -> Array:
        shared = 0 if self.shared is None else xp.einsum("raf,raf->ra", self.shared, self.shared)
        deviation: Array = self.noise * xp.asarray(xp.sqrt(self.own**2 + shared), np.float64)
        return deviation

    def draws(self, ids: Array, samples: int, seed: int, xp: ModuleType = np) -> Array:
        """Samples errors, `[rows, arms, samples]`. The same `seed` gives the same ones."""
        factors = 0 if self.shared is None else self.shared.shape[2]
        own, shared = standard_normals(ids, factors, samples, seed, self.own.dtype, xp)
        errors = self.own[:, :, None] * own
        if self.shared is not None:
            errors = errors + xp.tensordot(self.shared, shared, 1)
        draws: Array = xp.asarray(errors, np.float64) * xp.reshape(self.noise, (-1, 1))
        return draws


@dataclass(frozen=True)
class ActionSet:
    """The arms on offer, with the rules that share out probability among the available ones."""

    ids: Array
    available: Array
    xp: ModuleType = np
    rounding: float = 0.0
    """Values that trail the best by at most this share of 1 plus its size are tied with it."""

    def uniform(self) -> Array:
        return self._split_evenly(self.available)

    def greedy(self, values: Array) -> Array:
        """Puts all probability on the best arm. Tied arms share it equally."""
        return self._argmax_shares(values, self.available)

    def mix_uniform(self, probabilities: Array, share: float) -> Array:
        """Spreads `share` of the probability evenly, for epsilon-greedy and for the floor."""
        return (1 - share) * probabilities + share * self.uniform()

    def inverse_gap(self, values: Array, gamma: float) -> Array:
        """Inverse gap weighting, as in SquareCB (Foster and Rakhlin 2020).

        An arm that trails the best by `gap` gets `1 / (arms + gamma * gap)`, and the best the rest.
        """
        xp, offered = self.xp, self.xp.where(self.available, np.float64(1), np.float64(0))
        gaps = xp.abs(self._max_available(values, self.available) - values)
        base = offered / (xp.sum(offered, axis=1, keepdims=True) + gamma * gaps)
        rest: Array = 1 - xp.sum(base, axis=1, keepdims=True)
        probabilities: Array = base + rest * self.greedy(values)
        return probabilities

    def upper_bound(self, mean: Array, uncertainty: Uncertainty, alpha: float) -> Array:
        return self.greedy(mean + alpha * uncertainty.deviation(self.xp))

    def thompson(
        self, mean: Array, uncertainty: Uncertainty, alpha: float, samples: int, seed: int
    ) -> Array:
        """Returns each arm's share of wins among `samples` posterior draws, which `seed` fixes."""
        errors = uncertainty.draws(self.ids, samples, seed, self.xp)
        wins = self._argmax_shares(mean[:, :, None] + alpha * errors, self.available[:, :, None])
        shares: Array = self.xp.mean(wins, axis=2)
        return shares

    def _max_available(self, values: Array, available: Array) -> Array:
        offered = self.xp.where(available, values, np.float64(-np.inf))
        top: Array = self.xp.max(offered, axis=1, keepdims=True)
        return top

    def _argmax_shares(self, values: Array, available: Array) -> Array:
        top = self._max_available(values, available)
        return self._split_evenly(
            (values >= top - self.rounding * (1 + self.xp.abs(top))) & available
        )

    def _split_evenly(self, chosen: Array) -> Array:
        ones = self.xp.asarray(chosen, np.float64)
        shares: Array = ones / self.xp.sum(ones, axis=1, keepdims=True)
        return shares


def standard_normals(
    ids: Array, factors: int, samples: int, seed: int, dtype: Any = float, xp: ModuleType = np
) -> tuple[Array, Array]:
    """Returns the arms' own draws `[arms, samples]`, and common ones `[factors, samples]`."""
    own, shared = (xp.asarray(one, dtype) for one in _normal_tables(seed, factors, samples))
    first, second = ids % _PRIMES[0], _PRIMES[0] + ids % _PRIMES[1]
    return xp.take(own, first, axis=0) + xp.take(own, second, axis=0), shared


@functools.lru_cache(1)
def _normal_tables(seed: int, factors: int, samples: int) -> tuple[Array, Array]:
    """Draws the arms' table, of which two rows sum to standard normals, and the factors' table."""
    rng = generator(seed, "thompson")
    return rng.normal(0, 0.5**0.5, (sum(_PRIMES), samples)), rng.normal(0, 1, (factors, samples))
