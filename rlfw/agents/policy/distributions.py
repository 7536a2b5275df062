"""Action distributions. Each takes its noise as an argument, so no graph has random state."""

import math
from typing import Protocol

import numpy as np
import tensorflow as tf

from rlfw.agents.inputs import masked
from rlfw.core.specs import ActionSpec, Continuous, Discrete, MultiDiscrete
from rlfw.core.types import Array

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class Distribution(Protocol):
    """A distribution for each row. Log-probabilities and entropies are `[rows]`."""

    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        """Takes what `noise_for` gave. With zeros, it gives the most likely action."""

    def log_prob(self, sample: tf.Tensor) -> tf.Tensor: ...

    def entropy(self) -> tf.Tensor: ...


def width_of(action: ActionSpec) -> int:
    """The number of logits or means that a policy gives for one row."""
    return len(action.low) if isinstance(action, Continuous) else sum(action.counts)


def noise_for(action: ActionSpec, rows: int, rng: np.random.Generator | None) -> Array:
    """Draws normal noise for continuous actions, and Gumbel noise for others. None gives zeros."""
    shape = rows, width_of(action)
    if rng is None:
        return np.zeros(shape, np.float32)
    if isinstance(action, Continuous):
        return rng.standard_normal(shape, np.float32)
    return rng.gumbel(size=shape).astype(np.float32)


class Categorical:
    """One choice for each entry of an action, from logits that lie end to end."""

    def __init__(
        self, action: Discrete | MultiDiscrete, logits: tf.Tensor, mask: tf.Tensor | None = None
    ) -> None:
        self._counts, self._shape = action.counts, action.array.shape
        parts = tf.split(masked(logits, mask), self._counts, axis=1)
        self._logs = tf.concat([tf.nn.log_softmax(part) for part in parts], axis=1)

    def probabilities(self) -> tf.Tensor:
        return tf.exp(self._logs)

    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        parts = tf.split(self._logs + noise, self._counts, axis=1)
        choices = tf.stack([tf.argmax(part, 1, tf.int32) for part in parts], axis=1)
        return tf.reshape(choices, (-1, *self._shape))

    def log_prob(self, sample: tf.Tensor) -> tf.Tensor:
        choices = tf.unstack(tf.reshape(sample, (-1, len(self._counts))), axis=1)
        taken = tf.concat(list(map(tf.one_hot, choices, self._counts)), axis=1)
        return tf.reduce_sum(taken * self._logs, axis=1)

    def entropy(self) -> tf.Tensor:
        return -tf.reduce_sum(self.probabilities() * self._logs, axis=1)


class Gaussian:
    """Independent normal entries. `log_std` is `[entries]` or `[rows, entries]`."""

    def __init__(self, mean: tf.Tensor, log_std: tf.Tensor) -> None:
        self._mean, self._log_std = mean, log_std + tf.zeros_like(mean)

    def sample(self, noise: tf.Tensor) -> tf.Tensor:
        return self._mean + tf.exp(self._log_std) * noise

    def log_prob(self, sample: tf.Tensor) -> tf.Tensor:
        return _normal_log_prob((sample - self._mean) * tf.exp(-self._log_std), self._log_std)

    def entropy(self) -> tf.Tensor:
        return tf.reduce_sum(self._log_std + _LOG_ROOT_TAU + 0.5, axis=1)


def squashed_gaussian(
    mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the tanh of a normal sample, and its log-density (Haarnoja et al. 2018, eq. 21)."""
    sample = mean + tf.exp(log_std) * noise
    # This is log(1 - tanh(sample)^2), in a form that stays finite where tanh rounds to 1.
    log_slope = 2 * (math.log(2) - sample - tf.nn.softplus(-2 * sample))
    return tf.tanh(sample), _normal_log_prob(noise, log_std) - tf.reduce_sum(log_slope, axis=1)


def _normal_log_prob(standard: tf.Tensor, log_std: tf.Tensor) -> tf.Tensor:
    return -tf.reduce_sum(0.5 * tf.square(standard) + log_std + _LOG_ROOT_TAU, axis=1)


def within_bounds(action: Continuous, unit_action: tf.Tensor) -> tf.Tensor:
    """Maps actions from [-1, 1] to the env's own range, and clips them to it."""
    center, radius = action.center_and_radius()
    return tf.clip_by_value(center + radius * unit_action, action.low, action.high)
