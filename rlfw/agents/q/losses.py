"""Q-learning losses. `_tm1` is the step that was acted on, and `_t` the one that it led to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import tensorflow as tf

from rlfw.agents.graphs import value_of
from rlfw.agents.q.components import Errors, Forward, Minibatch


class Loss(Protocol):
    def consult(self, target: Forward, batch: Minibatch) -> tf.Tensor:
        """All that it needs from the target network, `[batch, ...]`.

        This is apart so that one pass can serve all the updates between two target syncs.
        """

    def __call__(self, online: Forward, consulted: tf.Tensor, batch: Minibatch) -> Errors: ...


def td_error(
    q_tm1: tf.Tensor,
    action_tm1: tf.Tensor,
    reward_t: tf.Tensor,
    discount_t: tf.Tensor,
    q_t: tf.Tensor,
    chooser_t: tf.Tensor,
) -> tf.Tensor:
    """Target minus estimate, `[batch]`. `chooser_t` picks the next action and `q_t` values it.

    With both the same, this is Q-learning (Mnih et al. 2015). With the online network's values as
    the chooser, it is double Q-learning (van Hasselt et al. 2016).
    """
    target = reward_t + discount_t * value_of(q_t, tf.argmax(chooser_t, axis=1))
    return tf.stop_gradient(target) - value_of(q_tm1, action_tm1)


def squared(error: tf.Tensor) -> tf.Tensor:
    return tf.square(error)


def huber(error: tf.Tensor) -> tf.Tensor:
    """Half the square within 1 and linear beyond: the error clipping of Mnih et al. 2015."""
    size = tf.abs(error)
    within = tf.minimum(size, 1.0)
    return 0.5 * tf.square(within) + (size - within)


@dataclass(frozen=True)
class TDLoss:
    penalty: Callable[[tf.Tensor], tf.Tensor]
    double: bool = False
    q_values: Forward = lambda output: output

    def consult(self, target: Forward, batch: Minibatch) -> tf.Tensor:
        return self.q_values(target(batch.observation_t))

    def __call__(self, online: Forward, consulted: tf.Tensor, batch: Minibatch) -> Errors:
        chooser_t = consulted
        if self.double:
            chooser_t = tf.stop_gradient(self.q_values(online(batch.observation_t)))
        q_tm1 = self.q_values(online(batch.observation_tm1))
        error = td_error(
            q_tm1, batch.action_tm1, batch.reward_t, batch.discount_t, consulted, chooser_t
        )
        return Errors(self.penalty(error), error)


@dataclass(frozen=True)
class MunchausenLoss:
    """Equation 2 of Vieillard et al. 2020. If `double`, the next policy is the online network's."""

    penalty: Callable[[tf.Tensor], tf.Tensor]
    temperature: float
    bonus: float
    lowest_log: float
    double: bool = False

    def consult(self, target: Forward, batch: Minibatch) -> tf.Tensor:
        return tf.stack([target(batch.observation_tm1), target(batch.observation_t)], axis=1)

    def __call__(self, online: Forward, consulted: tf.Tensor, batch: Minibatch) -> Errors:
        q_tm1, q_t = tf.unstack(consulted, 2, axis=1)
        log_taken = self.temperature * value_of(self._log_policy(q_tm1), batch.action_tm1)
        log_t = self._log_policy(online(batch.observation_t) if self.double else q_t)
        soft_value_t = tf.reduce_sum(tf.exp(log_t) * (q_t - self.temperature * log_t), axis=1)
        reward_t = batch.reward_t + self.bonus * tf.maximum(log_taken, self.lowest_log)
        target = tf.stop_gradient(reward_t + batch.discount_t * soft_value_t)
        error = target - value_of(online(batch.observation_tm1), batch.action_tm1)
        return Errors(self.penalty(error), error)

    def _log_policy(self, q: tf.Tensor) -> tf.Tensor:
        return tf.nn.log_softmax(q / self.temperature)


@dataclass(frozen=True)
class ReturnLoss:
    """For rows whose reward is a whole return, so that no target network is needed."""

    penalty: Callable[[tf.Tensor], tf.Tensor]

    def consult(self, target: Forward, batch: Minibatch) -> tf.Tensor:
        return batch.reward_t

    def __call__(self, online: Forward, consulted: tf.Tensor, batch: Minibatch) -> Errors:
        error = consulted - value_of(online(batch.observation_tm1), batch.action_tm1)
        return Errors(self.penalty(error), error)
