"""Exact Bayesian ridge regression with noise of variance 1: by arm, or shared."""

from abc import ABC, abstractmethod
from types import ModuleType

import numpy as np
from scipy.linalg import lapack

from rlfw.agents.bandit.exploration import Spread
from rlfw.agents.bandit.many_arms import ArmPosteriors
from rlfw.core.state import State
from rlfw.core.types import Array


class Regression(ABC):
    """Keeps weighted sums of the rows. The ridge is added only in `solve`, so it never fades.

    The arrays by slot have one more entry, for arms that have no slot.
    """

    def __init__(self, size: int, slots: int, ridge: float, precision: str = "float64") -> None:
        """`predict` takes and gives `precision`. The sums and their solving are always float64."""
        self._slots, self._ridge, self._precision = slots, ridge, precision
        self.centre = 0.0
        """The prior's mean reward. Unless it is 0, the last feature must be the constant 1."""
        self._sums = {name: np.zeros(shape) for name, shape in self._shapes(size, slots).items()}
        self.solve()

    @abstractmethod
    def _shapes(self, size: int, slots: int) -> dict[str, tuple[int, ...]]: ...

    @abstractmethod
    def add(self, features: Array, slot: Array, reward: Array, weight: Array) -> None:
        """Takes rows, with `features` as `[rows, size]`."""

    @abstractmethod
    def forget(self, slots: Array) -> None:
        """Frees `slots` for other arms. What the others have learned stays."""

    @abstractmethod
    def solve(self) -> None:
        """Brings `predict` up to date."""

    @abstractmethod
    def predict(self, features: Array, slots: Array, xp: ModuleType = np) -> tuple[Array, Spread]:
        """The posterior mean and spread, `[rows, arms]`."""

    @abstractmethod
    def mean(self, features: Array, slot: Array) -> Array:
        """The posterior mean for rows as `add` takes them."""

    @abstractmethod
    def by_arm(self, slots: Array, arms: Array) -> ArmPosteriors:
        """For features that are `[context, 1]` times each row of `arms`."""

    def fade(self, factor: float) -> None:
        for sums in self._sums.values() if factor != 1 else ():
            sums *= factor

    def get_state(self) -> State:
        return {name: sums.copy() for name, sums in self._sums.items()}

    def set_state(self, state: State) -> None:
        for name, sums in self._sums.items():
            sums[...] = state[name].reshape(sums.shape)
        self.solve()


class ByArm(Regression):
    """One regression per arm. `predict` takes `[rows, size]`."""

    def _shapes(self, size: int, slots: int) -> dict[str, tuple[int, ...]]:
        return {"gram": (slots, size, size), "moment": (slots, size)}

    def add(self, features: Array, slot: Array, reward: Array, weight: Array) -> None:
        order = np.argsort(slot, kind="stable")
        owners, starts = np.unique(slot[order], return_index=True)
        for own, rows in zip(
            owners[owners < self._slots], np.split(order, starts[1:]), strict=False
        ):
            gram, moment = _products(features[rows], reward[rows], weight[rows])
            self._sums["gram"][own] += gram
            self._sums["moment"][own] += moment

    def forget(self, slots: Array) -> None:
        for sums in self._sums.values():
            sums[slots] = 0

    def solve(self) -> None:
        grams, moments = self._sums["gram"], self._sums["moment"]
        used = np.flatnonzero(grams.trace(axis1=1, axis2=2))
        # All arms without rows share the last solution, which is the prior.
        self._solution_of = np.full(self._slots + 1, len(used))
        self._solution_of[used] = np.arange(len(used))
        self._roots = np.zeros((len(used) + 1, *grams.shape[1:]), self._precision)
        self._means = np.zeros(self._roots.shape[:2], self._precision)
        np.fill_diagonal(self._roots[-1], self._ridge**-0.5)
        for place, slot in enumerate(used):
            root = self._roots[place] = _covariance_root(grams[slot], self._ridge)
            self._means[place] = root @ ((moments[slot] - self.centre * grams[slot, -1]) @ root)

    def predict(self, features: Array, slots: Array, xp: ModuleType = np) -> tuple[Array, Spread]:
        places = xp.take(self._solution_of, slots)
        mean = xp.matmul(features, xp.transpose(xp.take(self._means, places, axis=0)))
        if xp is np and len(features) == 1:
            whitened = self._whitened_row(features, places)
        else:
            whitened = xp.matmul(features, xp.take(self._roots, places, axis=0))
        variance = xp.einsum("arf,arf->ra", whitened, whitened)
        return mean + self.centre, Spread(xp.sqrt(variance))

    def mean(self, features: Array, slot: Array) -> Array:
        mean: Array = np.vecdot(features, self._means[self._solution_of[slot]]) + self.centre
        return mean

    def by_arm(self, slots: Array, arms: Array) -> ArmPosteriors:
        places = self._solution_of[slots]
        means = self._means[places]
        means[:, -1] += self.centre
        return ArmPosteriors(means, self._roots[places], None)

    def _whitened_row(self, row: Array, places: Array) -> Array:
        """For one row, reading the roots is all the cost: so no copy, nor a look at unused rows."""
        used = np.flatnonzero(row)
        if 2 * len(used) * len(places) > row.size * len(self._roots):
            whitened: Array = np.matmul(row, self._roots)[places]
            return whitened
        return np.stack([row[:, used] @ self._roots[place, used] for place in places])


class Shared(Regression):
    """One regression on the features of (context, arm) pairs, and an intercept for each arm.

    The intercepts are integrated out, so a retired arm leaves all that it taught of the rest.
    `predict` takes `[rows, arms, size]`.
    """

    def _shapes(self, size: int, slots: int) -> dict[str, tuple[int, ...]]:
        by_arm = {"arm_rows": (), "arm_rewards": (), "arm_features": (size,)}
        own = {name: (slots + 1, *shape) for name, shape in by_arm.items()}
        return {"gram": (size, size), "moment": (size,), **own}

    def add(self, features: Array, slot: Array, reward: Array, weight: Array) -> None:
        gram, moment = _products(features, reward, weight)
        self._sums["gram"] += gram
        self._sums["moment"] += moment
        own = np.where(slot < self._slots, weight, 0)
        np.add.at(self._sums["arm_rows"], slot, own)
        np.add.at(self._sums["arm_rewards"], slot, own * reward)
        np.add.at(self._sums["arm_features"], slot, own[:, None] * features)

    def forget(self, slots: Array) -> None:
        self._sums["gram"], self._sums["moment"] = self._without_intercepts(slots)
        for name in ("arm_rows", "arm_rewards", "arm_features"):
            self._sums[name][slots] = 0

    def _without_intercepts(self, slots: Array) -> tuple[Array, Array]:
        """The Schur complement that integrates out the intercepts of `slots`."""
        sums = self._sums
        variance = 1 / (sums["arm_rows"][slots] + self._ridge)
        gram, moment = _products(sums["arm_features"][slots], sums["arm_rewards"][slots], variance)
        return sums["gram"] - gram, sums["moment"] - moment

    def solve(self) -> None:
        gram, moment = self._without_intercepts(np.flatnonzero(self._sums["arm_rows"]))
        moment = moment - self.centre * gram[-1]
        root, precision = _covariance_root(gram, self._ridge), self._precision
        self._root, self._mean = root.astype(precision), (root @ (moment @ root)).astype(precision)
        variance = 1 / (self._sums["arm_rows"] + self._ridge)
        self._arm_deviations = np.sqrt(variance).astype(precision)
        rewards = self._sums["arm_rewards"] - self.centre * self._sums["arm_rows"]
        self._arm_levels = (rewards * variance + self.centre).astype(precision)
        self._arm_centres = (self._sums["arm_features"] * variance[:, None]).astype(precision)

    def predict(self, features: Array, slots: Array, xp: ModuleType = np) -> tuple[Array, Spread]:
        centred = features - xp.take(self._arm_centres, slots, axis=0)
        mean = xp.tensordot(centred, self._mean, 1) + xp.take(self._arm_levels, slots)
        own = xp.zeros_like(mean) + xp.take(self._arm_deviations, slots)
        return mean, Spread(own, xp.tensordot(centred, self._root, 1))

    def mean(self, features: Array, slot: Array) -> Array:
        mean: Array = (features - self._arm_centres[slot]) @ self._mean + self._arm_levels[slot]
        return mean

    def by_arm(self, slots: Array, arms: Array) -> ArmPosteriors:
        both = np.column_stack([self._mean, self._root])
        weights = np.tensordot(arms, both.reshape(-1, arms.shape[1], both.shape[1]), (1, 1))
        weights[:, -1] -= self._arm_centres[slots] @ both
        weights[:, -1, 0] += self._arm_levels[slots]
        return ArmPosteriors(weights[:, :, 0], weights[:, :, 1:], self._arm_deviations[slots])


def _products(features: Array, reward: Array, weight: Array) -> tuple[Array, Array]:
    # A matrix times its own transpose takes half the time.
    rooted = features * np.sqrt(weight)[:, None]
    return rooted.T @ rooted, (weight * reward) @ features


def _covariance_root(gram: Array, ridge: float) -> Array:
    """`root` such that `root @ root.T` is the inverse of `gram + ridge * I`."""
    precision = np.array(gram.T, order="F")
    np.fill_diagonal(precision, gram.diagonal() + ridge)
    factor, failed = lapack.dpotrf(precision, overwrite_a=True)
    if failed:  # Rounding in huge collinear columns can outweigh the ridge.
        values, vectors = np.linalg.eigh(gram)
        root: Array = vectors / np.sqrt(np.maximum(values, 0) + ridge)
    else:
        root = lapack.dtrtri(factor, overwrite_c=True)[0]
    return root
