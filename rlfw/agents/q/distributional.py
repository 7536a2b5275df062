"""Losses on the distribution of the return."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from rlfw.agents.graphs import fused, value_of
from rlfw.agents.q.components import Errors, Forward, Minibatch
from rlfw.agents.q.heads import CategoricalHead
from rlfw.core.specs import Device


def quantile_regression(quantiles: tf.Tensor, targets: tf.Tensor, threshold: float) -> tf.Tensor:
    """Equation 10 of Dabney et al. 2018, summed over quantiles and averaged over targets.

    Takes `[batch, quantiles]` and `[batch, targets]`. The Huber penalty is divided by `threshold`,
    so that it becomes the absolute error as that goes to 0.
    """
    count = quantiles.shape[1]
    levels = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    errors = targets[:, None, :] - quantiles[:, :, None]
    penalty = size = tf.abs(errors)
    if threshold:
        within = tf.minimum(size, threshold)
        penalty = tf.square(within) / (2 * threshold) + size - within
    weights = tf.where(errors < 0, 1 - levels, levels)
    return tf.reduce_sum(tf.reduce_mean(weights * penalty, axis=2), axis=1)


def projected(returns: tf.Tensor, chances: tf.Tensor, support: tf.Tensor) -> tf.Tensor:
    """Shares each return's chance between the two nearest atoms (Bellemare et al. 2017, eq. 7).

    `returns`, `chances` and the result are `[batch, atoms]`.
    """
    returns = tf.clip_by_value(returns, support[0], support[-1])
    distances = tf.abs(returns[:, None, :] - support[:, None]) / (support[1] - support[0])
    return tf.reduce_sum(tf.nn.relu(1 - distances) * chances[:, None, :], axis=2)


def _greedy_next(
    q_values: Callable[[tf.Tensor], tf.Tensor],
    online: Forward | None,
    consulted: tf.Tensor,
    batch: Minibatch,
) -> tf.Tensor:
    """The target's output for the next action, which `online` picks if it is given."""
    chooser_t = tf.stop_gradient(online(batch.observation_t)) if online else consulted
    return tf.stop_gradient(value_of(consulted, tf.argmax(q_values(chooser_t), axis=1)))


def _mean(quantiles: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(quantiles, axis=-1)


class QuantileLoss:
    def __init__(self, threshold: float, double: bool, device: Device) -> None:
        self._double = double
        # Unfused, each step over all pairs of quantiles would go through memory.
        self._regression = fused(lambda x, y: quantile_regression(x, y, threshold), device)

    def consult(self, target: Forward, batch: Minibatch) -> tf.Tensor:
        return target(batch.observation_t)

    def __call__(self, online: Forward, consulted: tf.Tensor, batch: Minibatch) -> Errors:
        quantiles_t = _greedy_next(_mean, online if self._double else None, consulted, batch)
        targets = batch.reward_t[:, None] + batch.discount_t[:, None] * quantiles_t
        quantiles_tm1 = value_of(online(batch.observation_tm1), batch.action_tm1)
        loss = self._regression(quantiles_tm1, targets)
        return Errors(loss, _mean(targets) - _mean(quantiles_tm1))


@dataclass(frozen=True)
class CategoricalLoss:
    """The Kullback-Leibler divergence from the projected target, which is also the priority."""

    head: CategoricalHead
    double: bool = False

    def consult(self, target: Forward, batch: Minibatch) -> tf.Tensor:
        return target(batch.observation_t)

    def __call__(self, online: Forward, consulted: tf.Tensor, batch: Minibatch) -> Errors:
        q_values, support = self.head.q_values, self.head.support
        logits_t = _greedy_next(q_values, online if self.double else None, consulted, batch)
        returns = batch.reward_t[:, None] + batch.discount_t[:, None] * support
        target = projected(returns, tf.nn.softmax(logits_t), support)
        logits_tm1 = value_of(online(batch.observation_tm1), batch.action_tm1)
        terms = tf.math.xlogy(target, target) - target * tf.nn.log_softmax(logits_tm1)
        divergence = tf.reduce_sum(terms, axis=1)
        error = tf.reduce_sum(target * support, axis=1) - q_values(logits_tm1)
        return Errors(divergence, error, priority=divergence)
