"""Q-learning losses. `_tm1` is the step that was acted on, and `_t` the one that it led to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import tensorflow as tf

from rlfw.agents.graphs import value_of

Forward = Callable[[tf.Tensor], tf.Tensor]


class Minibatch(NamedTuple):
    """Tensors of `[batch, ...]`."""

    observation_tm1: tf.Tensor
    action_tm1: tf.Tensor
    reward_t: tf.Tensor
    discount_t: tf.Tensor
    observation_t: tf.Tensor


class Loss(Protocol):
    def consult(self, target: Forward, batch: Minibatch) -> tf.Tensor:
        """All that it needs from the target network, `[batch, ...]`.

        This is apart so that one pass can serve all the updates between two target syncs.
        """

    def __call__(
        self, online: Forward, consulted: tf.Tensor, batch: Minibatch
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's loss and each row's priority, both `[batch]`."""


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

    def consult(self, target: Forward, batch: Minibatch) -> tf.Tensor:
        return target(batch.observation_t)

    def __call__(
        self, online: Forward, consulted: tf.Tensor, batch: Minibatch
    ) -> tuple[tf.Tensor, tf.Tensor]:
        chooser_t = tf.stop_gradient(online(batch.observation_t)) if self.double else consulted
        q_tm1 = online(batch.observation_tm1)
        error = td_error(
            q_tm1, batch.action_tm1, batch.reward_t, batch.discount_t, consulted, chooser_t
        )
        return self.penalty(error), tf.abs(error)
