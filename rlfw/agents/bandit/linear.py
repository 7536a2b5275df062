"""LinUCB (Li et al. 2010) and linear Thompson sampling (Agrawal and Goyal 2013)."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping
from types import ModuleType

import numpy as np

from rlfw.agents.bandit.adaptive import AdaptiveBandit
from rlfw.agents.bandit.base import Rows, ScoringInput
from rlfw.agents.bandit.exploration import ActionSet, Uncertainty
from rlfw.agents.bandit.posteriors import ArmPosteriors, DisjointRegression, SharedRegression
from rlfw.agents.bandit.rewards import RewardScale
from rlfw.agents.bandit.settings import LinearSettings, LinearTSSettings
from rlfw.core.extensions import FeatureMap
from rlfw.core.specs import Device, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Learned, Observation

_CHUNK_ROWS = 4096
# From so many arms and rows on, scoring through `ArmPosteriors` is quicker, if they fit.
_MANY_ARMS, _MANY_ROWS = 200, 8
_MAX_POSTERIOR_ENTRIES = 50_000_000


class _LinearBandit(AdaptiveBandit):
    """Ridge regression on `[context, 1]` by arm, or on its products with `[arm features, 1]`."""

    _default_alpha: float
    """In standard deviations of the rewards."""

    def __init__(
        self, settings: LinearSettings, env: EnvSpec, seed: int, device: Device, width: int = 0
    ) -> None:
        self._size = settings.features(env)
        super().__init__(settings, env, seed, max(width, self._size))
        self._settings, self._scale = settings, RewardScale(log=False, mean=0.0)
        kind = SharedRegression if env.arm_features else DisjointRegression
        self._regression = kind(self._size, self._slots.capacity, settings.ridge)
        self._posteriors: tuple[bytes, ArmPosteriors] | None = None

    @abstractmethod
    def _explore(self, action_set: ActionSet, mean: Array, uncertainty: Uncertainty) -> Array: ...

    @abstractmethod
    def _explore_many(
        self, action_set: ActionSet, mean: Array, arms: ArmPosteriors, contexts: Array
    ) -> Array:
        """Gives the probabilities of `_explore`, by the path for many arms."""

    @property
    def _alpha(self) -> float:
        given = self._settings.alpha
        return self._default_alpha * self._scale.unit if given is None else given

    def _has_room(self, arms: int) -> bool:
        return arms * self._size * (self._context_size + 1) <= _MAX_POSTERIOR_ENTRIES

    def _has_many_arms(self, arms: int, rows: int) -> bool:
        return arms >= _MANY_ARMS and rows >= _MANY_ROWS and self._has_room(arms)

    def _entries_per_pair(self, arms: int, rows: int) -> int:
        if self._has_many_arms(arms, rows):
            return 1 + self._context_size**2 // arms // 8
        return self._width

    def _predict(self, inputs: ScoringInput) -> tuple[Array, Array]:
        action_set, xp = inputs.action_set, inputs.action_set.xp
        if xp is np and self._has_many_arms(len(action_set.ids), len(inputs.contexts)):
            posteriors, contexts = self._arm_posteriors(inputs), _with_ones(inputs.contexts)
            mean = contexts @ posteriors.means.T
            mean += self._excess(mean, inputs)
            return mean, self._explore_many(action_set, mean, posteriors, contexts)
        features, arms = _factors(inputs.contexts, inputs.arm_features, xp)
        if self._env.arm_features:
            features = features[:, None] * arms
        mean, uncertainty = self._regression.predict(features, inputs.slots, xp)
        mean = mean + self._excess(mean, inputs)
        return mean, self._explore(action_set, mean, uncertainty)

    def scores(self, observation: Observation) -> Array:
        """Leaves out the uncertainty, which takes most of the time, where that is possible."""
        if not (arms := observation.arms) or not self._has_room(len(arms.ids)):
            return super().scores(observation)
        features = np.empty((len(arms.ids), 0)) if arms.features is None else arms.features
        action_set, slots = ActionSet(arms.ids, arms.available), self._slots.find(arms.ids)
        inputs = ScoringInput(self._flat(observation.values), slots, features, action_set)
        mean: Array = _with_ones(inputs.contexts) @ self._arm_posteriors(inputs).means.T
        return mean + self._excess(mean, inputs)

    def _arm_posteriors(self, inputs: ScoringInput) -> ArmPosteriors:
        """Returns the arms' posteriors, cached, since the next rows mostly have the same arms."""
        key, kept = inputs.slots.tobytes() + inputs.arm_features.tobytes(), self._posteriors
        if kept is None or kept[0] != key:
            arms = _with_ones(inputs.arm_features)
            kept = self._posteriors = key, self._regression.arm_posteriors(inputs.slots, arms)
        return kept[1]

    def _update(self, rows: Rows, reused: Array, days: int) -> Learned:
        rows = self._cap_outliers(rows, reused)
        starts = range(0, len(rows.action), _CHUNK_ROWS)
        chunks = [rows.take(slice(start, start + _CHUNK_ROWS)) for start in starts]

        def terms(chunk: Rows) -> tuple[Array, Array]:
            features = np.multiply(*_factors(chunk.context, chunk.arm_features))
            return features, self._slots.find(chunk.action)

        def errors() -> Array:
            means = []
            for features, slot in map(terms, chunks):
                slot[np.isin(slot, reused)] = self._slots.capacity
                means.append(self._regression.mean(features, slot))
            error: Array = rows.reward - np.concatenate(means)
            return error

        discount = self._choose_discount(rows, errors, days)
        self._regression.discount(discount)
        self._regression.forget(reused)
        for chunk in chunks:
            self._regression.add(*terms(chunk), chunk.reward, np.ones(len(chunk.reward)))
        self._set_scale(self._scale.updated(rows.reward, discount))
        self._regression.solve()
        return Learned(1, self._drift_metrics(discount))

    def _set_scale(self, scale: RewardScale) -> None:
        self._scale, self._posteriors = dataclasses.replace(scale, deviation=scale.spread), None
        # With an `alpha` in the rewards' units, the prior is centred on 0, as in the papers.
        self._regression.centre = scale.level if self._settings.alpha is None else 0.0

    def _remapped(self, state: State, features: FeatureMap) -> State:
        """Returns exactly the sums that the new contexts would have given."""

        def along(sums: Array, axis: int) -> Array:
            moved = np.moveaxis(sums, axis, -1)
            split = moved.reshape(*moved.shape[:-1], -1, self._env.arm_features + 1)
            old, constant = split[..., :-1, :], split[..., -1:, :]
            new = (
                features.take(old, -2) * features.scale[:, None]
                + constant * features.shift[:, None]
            )
            joined = np.concatenate([new, constant], axis=-2).reshape(*moved.shape[:-1], -1)
            return np.moveaxis(joined, -1, axis)

        sums = section("regression", state)
        changed = {name: along(sums[name], -1) for name in sums.keys() & {"moment", "arm_features"}}
        return prefixed("regression", changed | {"gram": along(along(sums["gram"], -1), -2)})

    def weights(self) -> Mapping[str, Array]:
        return self._regression.get_state()

    def _model_state(self) -> State:
        scale = {"reward_scale": dataclasses.asdict(self._scale)}
        return prefixed("regression", self._regression.get_state()) | scale

    def _set_model_state(self, state: State) -> None:
        self._set_scale(RewardScale(**state.get("reward_scale", {"log": False, "mean": 0.0})))
        self._regression.set_state(section("regression", state))


class LinUCB(_LinearBandit):
    _default_alpha = 0.3

    def _explore(self, action_set: ActionSet, mean: Array, uncertainty: Uncertainty) -> Array:
        return action_set.upper_bound(mean, uncertainty, self._alpha)

    def _explore_many(
        self, action_set: ActionSet, mean: Array, arms: ArmPosteriors, contexts: Array
    ) -> Array:
        return action_set.greedy(mean + self._alpha * arms.deviation(contexts))


class LinearTS(_LinearBandit):
    _default_alpha = 0.25

    def __init__(self, settings: LinearTSSettings, env: EnvSpec, seed: int, device: Device) -> None:
        super().__init__(settings, env, seed, device, width=settings.samples)
        self._samples = settings.samples

    def _explore(self, action_set: ActionSet, mean: Array, uncertainty: Uncertainty) -> Array:
        return action_set.thompson(
            mean, uncertainty, self._alpha, self._samples, self._posterior_seed
        )

    def _explore_many(
        self, action_set: ActionSet, mean: Array, arms: ArmPosteriors, contexts: Array
    ) -> Array:
        if not self._alpha:
            return action_set.greedy(mean)
        return arms.thompson(
            contexts, mean, action_set, self._alpha, self._samples, self._posterior_seed
        )


def _with_ones(rows: Array, xp: ModuleType = np) -> Array:
    padded: Array = xp.pad(
        xp.asarray(rows, np.float64), [(0, 0), (0, 1)], "constant", constant_values=1
    )
    return padded


def _factors(contexts: Array, arms: Array, xp: ModuleType = np) -> tuple[Array, Array]:
    """Returns two arrays whose rows multiply to the flat outer product `[context, 1] [arm, 1]`."""
    contexts, arms = _with_ones(contexts, xp), _with_ones(arms, xp)
    left, right = np.divmod(np.arange(contexts.shape[1] * arms.shape[1]), arms.shape[1])
    return xp.take(contexts, left, axis=1), xp.take(arms, right, axis=1)
