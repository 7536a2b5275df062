"""Normalisers, which make learning independent of the units of an env's observations and rewards.

Each takes its statistics from the batches that the agent learns from, so acting never moves them.
What it derives from them is a TensorFlow variable, which every graph reads, an export's too.
"""

from abc import ABC, abstractmethod

import numpy as np
import tensorflow as tf

from rlfw.core.moments import Moments
from rlfw.core.specs import Device
from rlfw.core.state import State
from rlfw.core.types import Array, Batch

_LARGEST = 10.0
"""The size of the largest normalised value. A rare one would be larger, by its deviation alone."""
_USUAL_REWARDS = 3.0
"""In root mean squares. An episode is not expected to repeat a larger reward at every step."""
_MARGIN = 0.1
"""The share of the largest return that a support has to spare."""


class ColumnStatistics:
    """The moments and the extremes of each column, over all rows so far."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.moments = Moments(0, np.zeros(shape), np.zeros(shape))
        self.low, self.high = np.full(shape, np.inf), np.full(shape, -np.inf)

    def update(self, rows: Array) -> None:
        self.moments += Moments.of(rows)
        self.low = np.minimum(self.low, rows.min(axis=0))
        self.high = np.maximum(self.high, rows.max(axis=0))

    @property
    def root_mean_square(self) -> Array:
        size: Array = np.hypot(self.moments.mean, np.sqrt(self.moments.variance))
        return size

    def get_state(self) -> State:
        columns = np.stack([self.moments.mean, self.moments.variance, self.low, self.high])
        return {"count": self.moments.count, "columns": columns}

    def set_state(self, state: State) -> None:
        mean, variance, self.low, self.high = state["columns"]
        self.moments = Moments(state["count"], mean, variance)


class Normalizer(ABC):
    """Keeps an offset and a factor in step with the statistics of some columns of the batches."""

    def __init__(self, columns: tuple[int, ...], initial: Array, device: Device) -> None:
        self._seen = ColumnStatistics(columns)
        with tf.device(device.name):
            self.variable = tf.Variable(initial, dtype=tf.float32, trainable=False)

    def update(self, batch: Batch) -> None:
        self._seen.update(self._columns(batch))
        self.variable.assign(np.array(self._offset_and_factor(), np.float32))

    @abstractmethod
    def _columns(self, batch: Batch) -> Array: ...

    @abstractmethod
    def _offset_and_factor(self) -> tuple[Array | float, Array | float]: ...

    def get_state(self) -> State:
        return {"variable": self.variable.numpy(), **self._seen.get_state()}

    def set_state(self, state: State) -> None:
        self.variable.assign(state["variable"])
        self._seen.set_state(state)


class ObservationNormalizer(Normalizer):
    """Standardises each entry of a vector. An entry that has never varied becomes 0."""

    def __init__(self, shape: tuple[int, ...], device: Device) -> None:
        super().__init__(shape, np.zeros((2, *shape), np.float32), device)

    def __call__(self, observation: tf.Tensor) -> tf.Tensor:
        mean, factor = tf.unstack(self.variable)
        standard = (tf.cast(observation, tf.float32) - mean) * factor
        return tf.clip_by_value(standard, -_LARGEST, _LARGEST)

    def _columns(self, batch: Batch) -> Array:
        return batch.observation

    def _offset_and_factor(self) -> tuple[Array, Array]:
        moments, spread = self._seen.moments, self._seen.high - self._seen.low
        deviation = np.maximum(np.sqrt(moments.variance), spread / _LARGEST)
        varies = deviation > np.finfo(np.float32).tiny
        return moments.mean, np.divide(1, deviation, out=np.zeros_like(spread), where=varies)


class ValueNormalizer(Normalizer):
    """An action's value is `offset + factor * output`, where `output` is the network's estimate."""

    def __init__(self, columns: tuple[int, ...], device: Device) -> None:
        super().__init__(columns, np.array([0, 1], np.float32), device)

    @property
    def factor(self) -> tf.Tensor:
        return self.variable[1]

    def values(self, output: tf.Tensor) -> tf.Tensor:
        return self.variable[0] + self.factor * output

    def rewards(self, reward_t: tf.Tensor, discount_t: tf.Tensor) -> tf.Tensor:
        """The rewards whose discounted sums are the outputs. No policy's rank changes."""
        return (reward_t - (1 - discount_t) * self.variable[0]) / self.factor


class RewardScale(ValueNormalizer):
    """Measures values in the root mean square of one step's reward.

    It subtracts no mean, so where all rewards are costs, an untried action still looks best.
    """

    def __init__(self, steps: float, device: Device) -> None:
        """A batch's rewards are discounted sums, which are each worth `steps` of the env's."""
        super().__init__((), device)
        self._steps = steps

    def _columns(self, batch: Batch) -> Array:
        return batch.reward

    def _offset_and_factor(self) -> tuple[float, float]:
        seen = self._seen
        size = max(seen.root_mean_square, seen.high / _LARGEST, -seen.low / _LARGEST)
        return 0.0, float(size) / self._steps or 1.0


class ReturnRange(ValueNormalizer):
    """Maps the returns that the rewards so far can add up to onto a support from -1 to 1.

    The range is centred on 0, so where all rewards are costs, an untried action looks best.
    """

    def __init__(
        self, low: float | None, high: float | None, horizon: float, device: Device
    ) -> None:
        """A bound that is given is kept. An endless episode is worth `horizon` rows' rewards."""
        super().__init__((2,), device)
        self._low, self._high, self._horizon = low, high, horizon

    def _columns(self, batch: Batch) -> Array:
        """Every reward, and those that an episode can repeat because it goes on after them."""
        return np.stack([batch.reward, batch.reward * (batch.discount > 0)], axis=1)

    def _offset_and_factor(self) -> tuple[float, float]:
        seen = self._seen
        usual = _USUAL_REWARDS * seen.root_mean_square[1]
        repeated = min(usual, max(seen.high[1], -seen.low[1]))
        reach = (1 + _MARGIN) * max(seen.high[0], -seen.low[0], self._horizon * repeated) or 1.0
        low, high = -reach, reach
        if self._low is not None:
            low, high = self._low, high if high > self._low else self._low + reach
        elif self._high is not None:
            low, high = low if low < self._high else self._high - reach, self._high
        return (low + high) / 2, (high - low) / 2
