"""Normalisers, which make learning independent of the units of an env's observations and rewards.

Each takes its statistics from the batches that the agent learns from, so acting never moves them.
What it derives from them is a TensorFlow variable, which every graph reads, an export's too.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from rlfw.agents.settings import NetworkSettings
from rlfw.core.specs import Device, EnvSpec
from rlfw.core.state import State
from rlfw.core.statistics import Moments
from rlfw.core.types import Array, Batch, Values, named_arrays

_CLIP = 10.0
"""The largest size of a normalised value. Scaled by the deviation alone, a rare one is larger."""
_USUAL_REWARDS = 3.0
"""In root mean squares. An episode is not expected to repeat a larger reward at every step."""
_MARGIN = 0.1
"""The share of the largest return that a support has to spare."""


class Normalizer(ABC):
    """Derives an offset and a factor from the moments and extremes of some columns so far."""

    def __init__(self, columns: tuple[int, ...], initial: Array, device: Device) -> None:
        self._moments = Moments(0, np.zeros(columns), np.zeros(columns))
        self._min, self._max = np.full(columns, np.inf), np.full(columns, -np.inf)
        with tf.device(device.name):
            self.variable = tf.Variable(initial, dtype=tf.float32, trainable=False)

    def update(self, batch: Batch) -> None:
        rows = self._columns(batch)
        self._moments += Moments.of(rows)
        self._min = np.minimum(self._min, rows.min(axis=0))
        self._max = np.maximum(self._max, rows.max(axis=0))
        self.variable.assign(np.array(self._offset_and_factor(), np.float32))

    @abstractmethod
    def _columns(self, batch: Batch) -> Array: ...

    @abstractmethod
    def _offset_and_factor(self) -> tuple[Array | float, Array | float]: ...

    def _root_mean_square(self) -> Array:
        size: Array = np.hypot(self._moments.mean, np.sqrt(self._moments.variance))
        return size

    def get_state(self) -> State:
        columns = np.stack([self._moments.mean, self._moments.variance, self._min, self._max])
        return {"variable": self.variable.numpy(), "count": self._moments.count, "columns": columns}

    def set_state(self, state: State) -> None:
        self.variable.assign(state["variable"])
        mean, variance, self._min, self._max = state["columns"]
        self._moments = Moments(state["count"], mean, variance)

    def start_from(self, state: State) -> None:
        """Goes on from the statistics of another run's normaliser, if they have the same form."""
        if "columns" in state and state["columns"].shape[1:] == self._min.shape:
            Normalizer.set_state(self, state)


class ObservationNormalizer(Normalizer):
    """Standardises each entry of a vector. An entry that has never varied becomes 0."""

    def __init__(self, shape: tuple[int, ...], device: Device, name: str = "") -> None:
        """`name` is the vector's among an observation's arrays, as `named_arrays` gives it."""
        super().__init__(shape, np.zeros((2, *shape), np.float32), device)
        self._name = name

    def __call__(self, observation: tf.Tensor) -> tf.Tensor:
        mean, factor = tf.unstack(self.variable)
        standard = (tf.cast(observation, tf.float32) - mean) * factor
        return tf.clip_by_value(standard, -_CLIP, _CLIP)

    def _columns(self, batch: Batch) -> Array:
        return np.asarray(named_arrays("", batch.observation)[self._name])

    def _offset_and_factor(self) -> tuple[Array, Array]:
        moments, spread = self._moments, self._max - self._min
        deviation = np.maximum(np.sqrt(moments.variance), spread / _CLIP)
        varies = deviation > np.finfo(np.float32).tiny
        return moments.mean, np.divide(1, deviation, out=np.zeros_like(spread), where=varies)


class VectorNormalizers:
    """Standardises each vector of an observation, and passes its frames on."""

    def __init__(self, env: EnvSpec, device: Device) -> None:
        self._each = {
            name: ObservationNormalizer(spec.shape, device, name)
            for name, spec in env.vector_arrays.items()
        }
        self.by_state_name = {f"normalizer/observations{k}": one for k, one in self._each.items()}

    def __call__(self, observation: Values) -> Values:
        if not isinstance(observation, Mapping):
            return self._each[""](observation)
        each = self._each
        return {k: each[f"/{k}"](x) if f"/{k}" in each else x for k, x in observation.items()}


def vector_normalizers(
    settings: NetworkSettings, env: EnvSpec, device: Device
) -> VectorNormalizers | None:
    wanted = settings.normalize_observations and env.vector_arrays
    return VectorNormalizers(env, device) if wanted else None


class ValueNormalizer(Normalizer):
    """Scales values: an action's value is `offset + factor * output`, for the network's output."""

    def __init__(self, columns: tuple[int, ...], device: Device) -> None:
        super().__init__(columns, np.array([0, 1], np.float32), device)

    @property
    def factor(self) -> tf.Tensor:
        return self.variable[1]

    def values(self, output: tf.Tensor) -> tf.Tensor:
        return self.variable[0] + self.factor * output

    def rewards(self, reward_t: tf.Tensor, discount_t: tf.Tensor) -> tf.Tensor:
        """Returns the rewards whose discounted sums are the outputs. No policy's rank changes."""
        return (reward_t - (1 - discount_t) * self.variable[0]) / self.factor


class RewardScale(ValueNormalizer):
    """Measures values in the root mean square of one step's reward.

    It subtracts no mean, so where all rewards are costs, an untried action still looks best.
    """

    def __init__(self, steps: float, device: Device) -> None:
        """`steps` is how many of the env's rewards each n-step reward of a batch is worth."""
        super().__init__((), device)
        self._steps = steps

    def _columns(self, batch: Batch) -> Array:
        return batch.reward

    def _offset_and_factor(self) -> tuple[float, float]:
        size = max(self._root_mean_square(), self._max / _CLIP, -self._min / _CLIP)
        return 0.0, float(size) / self._steps or 1.0


def reward_scale(settings: NetworkSettings, env: EnvSpec, device: Device) -> RewardScale | None:
    if not settings.normalize_rewards:
        return None
    n_step = settings.demand(env).n_step if env.sequential else 1
    return RewardScale(sum(settings.discount**step for step in range(n_step)), device)


class ReturnScale(ValueNormalizer):
    """Measures values in the root mean square of the discounted sum of an episode's rewards so far.

    It takes whole rollouts. Unlike a standard deviation, this is not near 0 for a steady reward.
    """

    def __init__(self, num_envs: int, discount: float, device: Device) -> None:
        super().__init__((), device)
        self._discount, self._sums = discount, np.zeros(num_envs)

    def _columns(self, batch: Batch) -> Array:
        rollout = batch.time_major(len(self._sums))
        sums = np.empty(rollout.reward.shape)
        for time, ended in enumerate(rollout.terminated | rollout.truncated):
            sums[time] = self._discount * self._sums + rollout.reward[time]
            self._sums = np.where(ended, 0, sums[time])
        return sums.ravel()

    def _offset_and_factor(self) -> tuple[float, float]:
        size = max(self._root_mean_square(), self._max / _CLIP, -self._min / _CLIP)
        return 0.0, float(size) or 1.0

    def get_state(self) -> State:
        return super().get_state() | {"sums": self._sums.copy()}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        if state["sums"].shape == self._sums.shape:  # A policy may play in fewer envs.
            self._sums = state["sums"]


class ReturnRange(ValueNormalizer):
    """Maps the returns that the rewards so far can add up to onto a support from -1 to 1.

    The range is centred on 0, so where all rewards are costs, an untried action looks best.
    """

    def __init__(
        self, low: float | None, high: float | None, horizon: float, device: Device
    ) -> None:
        """`low` and `high` fix a bound. An endless episode is worth `horizon` rows' rewards."""
        super().__init__((2,), device)
        self._low, self._high, self._horizon = low, high, horizon

    def _columns(self, batch: Batch) -> Array:
        """Returns every reward, and those that can repeat because the episode goes on."""
        return np.stack([batch.reward, batch.reward * (batch.discount > 0)], axis=1)

    def _offset_and_factor(self) -> tuple[float, float]:
        usual = _USUAL_REWARDS * self._root_mean_square()[1]
        repeated = min(usual, max(self._max[1], -self._min[1]))
        reach = (1 + _MARGIN) * max(self._max[0], -self._min[0], self._horizon * repeated) or 1.0
        low, high = -reach, reach
        if self._low is not None:
            low, high = self._low, high if high > self._low else self._low + reach
        elif self._high is not None:
            low, high = low if low < self._high else self._high - reach, self._high
        return (low + high) / 2, (high - low) / 2
