"""Gaussian posteriors from exact Bayesian ridge regression, for linear models and last layers."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from rlfw.agents.bandit.exploration import ActionSet, Uncertainty, standard_normals
from rlfw.core.state import State
from rlfw.core.types import Array

# Thompson's draws are compared in blocks of this many numbers, which stay in the cache.
_BLOCK_ENTRIES = 2**16

# The last layer's priors. A shared model's is over what it leaves unexplained of an arm, which is
# far less.
_RIDGE, _SHARED_RIDGE = 1.0, 120.0
# Under the squared loss the prior is in units of the noise, which falls as the policy settles.
# It is this much wider there, so that a new kind of row is still tried.
_SQUARED_PRIOR = 2.0
# Laplace's approximation overstates the spread of log odds wherever predictions near 0 or 1.
# More finds a rare kind of row sooner, but costs more than that gains on Statlog.
_LOG_ODDS_SPREAD = 0.5


@dataclass(frozen=True)
class ArmPosteriors:
    """Each arm's Gaussian over its weights on `[context, 1]`.

    In this form, many rows are scored against many arms in a few large matrix products.
    """

    means: Array
    """`[arms, size]`."""
    roots: Array
    """Square roots of the covariances, `[arms, size, factors]`."""
    intercepts: Array | None
    """Where the arms share the factors, the deviation of each arm's own level."""

    @functools.cached_property
    def _covariances(self) -> Array:
        """The covariances' upper triangles, `[pairs of features, arms]`."""
        first, second = np.triu_indices(self.means.shape[1])
        pairs = (self.roots @ self.roots.mT)[:, first, second] * np.where(first == second, 1, 2)
        return np.ascontiguousarray(pairs.T)

    def deviation(self, contexts: Array) -> Array:
        """Returns the posterior standard deviations, `[rows, arms]`.

        Pairs of features whose product is 0 in every row, such as two categories, are skipped.
        """
        first, second = np.triu_indices(contexts.shape[1])
        filled = (contexts != 0).astype(np.float32)
        used = np.flatnonzero((filled.T @ filled)[first, second])
        variance = (contexts[:, first[used]] * contexts[:, second[used]]) @ self._covariances[used]
        own = 0 if self.intercepts is None else self.intercepts**2
        deviation: Array = np.sqrt(np.maximum(variance, 0) + own)
        return deviation

    def thompson(
        self,
        contexts: Array,
        mean: Array,
        action_set: ActionSet,
        alpha: float,
        samples: int,
        seed: int,
    ) -> Array:
        """Gives the probabilities of `ActionSet.thompson`, from the same draws."""
        factors = 0 if self.intercepts is None else self.roots.shape[2]
        own, shared = standard_normals(action_set.ids, factors, samples, seed)
        mean, wins = np.where(action_set.available, mean, -np.inf), np.zeros(mean.shape)
        if self.intercepts is None:
            scale, draws = alpha * self.deviation(contexts), np.ascontiguousarray(own.T)
        else:
            draws = np.ascontiguousarray((alpha * (self.roots @ shared)).T)
            draws[:, -1] += alpha * own.T * self.intercepts
        step = _BLOCK_ENTRIES // mean.shape[1] + 1
        for start in range(0, len(mean), step):
            rows = slice(start, start + step)
            each = np.arange(len(mean))[rows]
            for draw in draws:
                values = scale[rows] * draw if self.intercepts is None else contexts[rows] @ draw
                values += mean[rows]
                wins[each, values.argmax(axis=1)] += 1
        return wins / samples


class Regression(ABC):
    """Bayesian ridge regression with noise of variance 1, kept as weighted sums of the rows.

    The ridge is added only in `solve`, so it is never discounted. The per-slot arrays have one
    more entry, for arms that have no slot.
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
        """Adds rows to the sums, with `features` as `[rows, size]`."""

    @abstractmethod
    def forget(self, slots: Array) -> None:
        """Frees `slots` for other arms. What the others have learned stays."""

    @abstractmethod
    def solve(self) -> None:
        """Solves for the posterior, which the methods below read."""

    @abstractmethod
    def predict(
        self, features: Array, slots: Array, xp: ModuleType = np
    ) -> tuple[Array, Uncertainty]:
        """Returns the posterior mean and its uncertainty, `[rows, arms]`."""

    @abstractmethod
    def mean(self, features: Array, slot: Array) -> Array:
        """Returns the posterior mean `[rows]`, for rows as `add` takes them."""

    @abstractmethod
    def arm_posteriors(self, slots: Array, arms: Array) -> ArmPosteriors:
        """Returns each arm's posterior, if features are `[context, 1]` times a row of `arms`."""

    def discount(self, factor: float) -> None:
        if factor != 1:
            for sums in self._sums.values():
                sums *= factor

    def get_state(self) -> State:
        return {name: sums.copy() for name, sums in self._sums.items()}

    def set_state(self, state: State) -> None:
        for name, sums in self._sums.items():
            sums[...] = state[name].reshape(sums.shape)
        self.solve()


class DisjointRegression(Regression):
    """One regression per arm. `predict` takes `[rows, size]`."""

    def _shapes(self, size: int, slots: int) -> dict[str, tuple[int, ...]]:
        return {"gram": (slots, size, size), "moment": (slots, size)}

    def add(self, features: Array, slot: Array, reward: Array, weight: Array) -> None:
        order = np.argsort(slot, kind="stable")
        owners, starts = np.unique(slot[order], return_index=True)
        known = owners[owners < self._slots]
        for own, rows in zip(known, np.split(order, starts[1:]), strict=False):
            gram, moment = _gram_and_moment(features[rows], reward[rows], weight[rows])
            self._sums["gram"][own] += gram
            self._sums["moment"][own] += moment

    def forget(self, slots: Array) -> None:
        for sums in self._sums.values():
            sums[slots] = 0

    def solve(self) -> None:
        grams, moments = self._sums["gram"], self._sums["moment"]
        used = np.flatnonzero(grams.trace(axis1=1, axis2=2))
        # All arms without rows share the last solution, which is the prior.
        self._solution_index = np.full(self._slots + 1, len(used))
        self._solution_index[used] = np.arange(len(used))
        self._roots = np.zeros((len(used) + 1, *grams.shape[1:]), self._precision)
        self._means = np.zeros(self._roots.shape[:2], self._precision)
        np.fill_diagonal(self._roots[-1], self._ridge**-0.5)
        for index, slot in enumerate(used):
            root = self._roots[index] = _covariance_root(grams[slot], self._ridge)
            self._means[index] = root @ ((moments[slot] - self.centre * grams[slot, -1]) @ root)

    def predict(
        self, features: Array, slots: Array, xp: ModuleType = np
    ) -> tuple[Array, Uncertainty]:
        indices = xp.take(self._solution_index, slots)
        mean = xp.matmul(features, xp.transpose(xp.take(self._means, indices, axis=0)))
        if xp is np and len(features) == 1:
            whitened = self._whitened_row(features, indices)
        else:
            whitened = xp.matmul(features, xp.take(self._roots, indices, axis=0))
        variance = xp.einsum("arf,arf->ra", whitened, whitened)
        return mean + self.centre, Uncertainty(xp.sqrt(variance))

    def mean(self, features: Array, slot: Array) -> Array:
        mean: Array = np.vecdot(features, self._means[self._solution_index[slot]]) + self.centre
        return mean

    def arm_posteriors(self, slots: Array, arms: Array) -> ArmPosteriors:
        indices = self._solution_index[slots]
        means = self._means[indices]
        means[:, -1] += self.centre
        return ArmPosteriors(means, self._roots[indices], None)

    def _whitened_row(self, row: Array, indices: Array) -> Array:
        """Multiplies one row by the roots with no copy, since reading them is all the cost.

        Where it pays, the row's zeros are skipped.
        """
        used = np.flatnonzero(row)
        if 2 * len(used) * len(indices) > row.size * len(self._roots):
            whitened: Array = np.matmul(row, self._roots)[indices]
            return whitened
        return np.stack([row[:, used] @ self._roots[index, used] for index in indices])


class SharedRegression(Regression):
    """One regression on the features of (context, arm) pairs, and an intercept for each arm.

    The intercepts are integrated out, so a retired arm leaves all that it taught of the rest.
    `predict` takes `[rows, arms, size]`.
    """

    def _shapes(self, size: int, slots: int) -> dict[str, tuple[int, ...]]:
        per_arm = {"arm_rows": (), "arm_rewards": (), "arm_features": (size,)}
        own = {name: (slots + 1, *shape) for name, shape in per_arm.items()}
        return {"gram": (size, size), "moment": (size,), **own}

    def add(self, features: Array, slot: Array, reward: Array, weight: Array) -> None:
        gram, moment = _gram_and_moment(features, reward, weight)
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
        """Returns the Schur complement that integrates out the intercepts of `slots`."""
        sums = self._sums
        variance = 1 / (sums["arm_rows"][slots] + self._ridge)
        features, rewards = sums["arm_features"][slots], sums["arm_rewards"][slots]
        gram, moment = _gram_and_moment(features, rewards, variance)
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

    def predict(
        self, features: Array, slots: Array, xp: ModuleType = np
    ) -> tuple[Array, Uncertainty]:
        centred = features - xp.take(self._arm_centres, slots, axis=0)
        mean = xp.tensordot(centred, self._mean, 1) + xp.take(self._arm_levels, slots)
        own = xp.zeros_like(mean) + xp.take(self._arm_deviations, slots)
        return mean, Uncertainty(own, xp.tensordot(centred, self._root, 1))

    def mean(self, features: Array, slot: Array) -> Array:
        mean: Array = (features - self._arm_centres[slot]) @ self._mean + self._arm_levels[slot]
        return mean

    def arm_posteriors(self, slots: Array, arms: Array) -> ArmPosteriors:
        both = np.column_stack([self._mean, self._root])
        weights = np.tensordot(arms, both.reshape(-1, arms.shape[1], both.shape[1]), (1, 1))
        weights[:, -1] -= self._arm_centres[slots] @ both
        weights[:, -1, 0] += self._arm_levels[slots]
        return ArmPosteriors(weights[:, :, 0], weights[:, :, 1:], self._arm_deviations[slots])


def _gram_and_moment(features: Array, reward: Array, weight: Array) -> tuple[Array, Array]:
    # A matrix times its own transpose takes half the time.
    rooted = features * np.sqrt(weight)[:, None]
    return rooted.T @ rooted, (weight * reward) @ features


def _covariance_root(gram: Array, ridge: float) -> Array:
    """Returns `root` such that `root @ root.T` is the inverse of `gram + ridge * I`."""
    precision = np.array(gram.T, order="F")
    np.fill_diagonal(precision, gram.diagonal() + ridge)
    factor, failed = lapack.dpotrf(precision, overwrite_a=True)
    if failed:  # Rounding in huge collinear columns can outweigh the ridge.
        values, vectors = np.linalg.eigh(gram)
        root: Array = vectors / np.sqrt(np.maximum(values, 0) + ridge)
    else:
        root = lapack.dtrtri(factor, overwrite_c=True)[0]
    return root


class Predictions(NamedTuple):
    """The reward network's features and errors on logged rows."""

    features: Array
    arm_weights: Array
    slot: Array
    error: Array
    probability: Array | None
    """The predicted reward under the log loss, and None under the squared loss."""


class LastLayerPosterior:
    """A Gaussian posterior over a network's last layer, which gives its scores an uncertainty.

    It is the neural-linear method of Riquelme et al. 2018, but the mean stays the network's.
    Without arm features each arm has a posterior and a noise level of its own. With them, there is
    one posterior, over a factor on each term of a (context, arm) pair's score.
    """

    def __init__(self, width: int, slots: int, *, shared: bool) -> None:
        self._shared = shared
        kind, ridge = (SharedRegression, _SHARED_RIDGE) if shared else (DisjointRegression, _RIDGE)
        self._regression = kind(width, slots, ridge, "float32")
        self._errors = np.zeros((slots + 1, 2))
        """For each slot, the sum of its rows' weights and the weighted sum of squared errors."""
        self._noise = np.ones(slots + 1)

    def update(
        self, rows: Predictions, weight: Array | float, discount: float, reused: Array
    ) -> None:
        """Discounts all earlier rows, forgets those of the slots `reused`, and adds `rows`."""
        weight = np.broadcast_to(weight, len(rows.slot))
        self._update_noise(rows, weight, discount, reused)
        probability = rows.probability
        curvature = _SQUARED_PRIOR**2 if probability is None else probability * (1 - probability)
        terms = rows.features * rows.arm_weights if self._shared else rows.features
        self._regression.discount(discount)
        self._regression.forget(reused)
        self._regression.add(terms, rows.slot, np.zeros(len(weight)), weight * curvature)
        self._regression.solve()

    def refit(self, rows: Predictions, weight: Array) -> None:
        """Fits the posterior to `rows` alone."""
        self.update(rows, weight, discount=0.0, reused=np.empty(0, int))

    def _update_noise(
        self, rows: Predictions, weight: Array, discount: float, reused: Array
    ) -> None:
        errors = np.column_stack([weight, weight * rows.error**2])
        self._errors *= discount
        if self._shared:
            self._errors += errors.sum(axis=0)
        else:
            self._errors[reused] = 0
            np.add.at(self._errors, rows.slot, errors)
            self._errors[-1] = 0
        # The prior is worth one row, with the variance of all rewards.
        noise = np.sqrt((1 + self._errors[:, 1]) / (1 + self._errors[:, 0]))
        self._noise[:] = _SQUARED_PRIOR * noise if rows.probability is None else _LOG_ODDS_SPREAD

    def uncertainty(
        self, features: Array, arm_weights: Array, slots: Array, xp: ModuleType
    ) -> Uncertainty:
        """Returns the uncertainty of each row's score for each arm."""
        terms = features[:, None] * arm_weights if self._shared else features
        _, uncertainty = self._regression.predict(terms, slots, xp)
        return Uncertainty(uncertainty.own, uncertainty.shared, xp.take(self._noise, slots))

    def get_state(self) -> State:
        own = {"errors": self._errors.copy(), "noise": self._noise.copy()}
        return self._regression.get_state() | own

    def set_state(self, state: State) -> None:
        self._regression.set_state(state)
        self._errors[:], self._noise[:] = state["errors"], state["noise"]
