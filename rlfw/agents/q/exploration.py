"""Exploration rules: from action values to action probabilities."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import tensorflow as tf

from rlfw.agents.q.settings import QSettings
from rlfw.agents.schedules import Linear
from rlfw.core.types import Array


class Exploration(Protocol):
    def probabilities(self, q: Array, step: int | None, mask: Array | None = None) -> Array:
        """Returns `[rows, actions]` after `step` steps of training, or for evaluation if None."""

    def served(self, q: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        """The probabilities of evaluation, inside a graph."""

    def metrics(self, step: int) -> dict[str, float]: ...


@dataclass(frozen=True)
class EpsilonGreedy:
    epsilon: Linear
    eval_epsilon: float

    def probabilities(self, q: Array, step: int | None, mask: Array | None = None) -> Array:
        epsilon = self.eval_epsilon if step is None else self.epsilon(step)
        allowed = np.ones(q.shape) if mask is None else mask
        probabilities: Array = allowed * (epsilon / allowed.sum(axis=1, keepdims=True))
        probabilities[np.arange(len(q)), q.argmax(axis=1)] += 1 - epsilon
        return probabilities

    def served(self, q: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
        greedy = tf.one_hot(tf.argmax(q, axis=1), q.shape[1])
        allowed = tf.ones_like(q) if mask is None else tf.cast(mask, tf.float32)
        uniform = allowed / tf.reduce_sum(allowed, axis=1, keepdims=True)
        return (1 - self.eval_epsilon) * greedy + self.eval_epsilon * uniform

    def metrics(self, step: int) -> dict[str, float]:
        return {"epsilon": self.epsilon(step)}


def exploration_of(settings: QSettings) -> EpsilonGreedy:
    """Builds epsilon-greedy exploration. A noisy network explores by itself, with epsilon 0."""
    ends = (0.0, 0.0) if settings.noisy else (settings.epsilon_start, settings.epsilon_end)
    epsilon = Linear(*ends, settings.epsilon_steps, settings.epsilon_delay)
    return EpsilonGreedy(epsilon, settings.eval_epsilon)
