"""The interface of a Q agent's loss, head and exploration rule, and the parts to build a loss from.

Plugins import it, so it imports TensorFlow only inside its functions.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rlfw.core.types import Array

if TYPE_CHECKING:
    import tensorflow as tf

    from rlfw.agents.layers import Features, Layers


class Minibatch(NamedTuple):
    """What a loss learns from. `_tm1` is the step acted on, and `_t` the one that it led to."""

    observation_tm1: tf.Tensor
    """`[batch, ...]`, or a mapping of such tensors. The networks normalise it themselves."""
    action_tm1: tf.Tensor
    """`[batch]`, int32."""
    reward_t: tf.Tensor
    """`[batch]`: the discounted sum over `agent.n_step` steps, in the networks' units."""
    discount_t: tf.Tensor
    """`[batch]`: the weight of the next observation's value, which is 0 after a termination."""
    observation_t: tf.Tensor
    """The observation after those steps, in the form of `observation_tm1`."""


class Errors(NamedTuple):
    """What a loss returns."""

    loss: tf.Tensor
    """`[batch]`. The agent applies any importance weights, and minimises the mean."""
    td_error: tf.Tensor
    """`[batch]`. Its mean size is logged as `learn/td_error`."""
    priority: tf.Tensor | None = None
    """`[batch]`: each row's priority in a prioritized buffer; None for its TD error's size."""
    metrics: Mapping[str, tf.Tensor] = MappingProxyType({})
    """More tensors by name, of any shape. The mean of each is logged as `learn/loss/NAME`."""


class Head(Protocol):
    """The last layers of a Q-network."""

    def build(self, layers: Layers, features: Features) -> Features:
        """Builds the network's output, `[batch, actions, ...]`."""

    def q_values(self, output: tf.Tensor) -> tf.Tensor:
        """Reads the action values, `[batch, actions]`, from that output."""


@dataclass(frozen=True)
class QNetwork:
    """The online or the target network, as a loss gets it."""

    forward: Callable[[tf.Tensor], tf.Tensor]
    head: Head
    masked: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] = lambda observation, values: values
    """Gives the actions that an observation's mask forbids a value far below all others."""

    def __call__(self, observation: tf.Tensor) -> tf.Tensor:
        """The head's output: action values, or for a distributional head `[batch, actions, N]`."""
        return self.masked(observation, self.forward(observation))

    def q_values(self, observation: tf.Tensor) -> tf.Tensor:
        """The action values, `[batch, actions]`, whatever the head."""
        return self.masked(observation, self.head.q_values(self.forward(observation)))

    def allowed(self, observation: tf.Tensor) -> tf.Tensor:
        """1 for each action that the env's mask allows and 0 for the others, `[batch, actions]`."""
        import tensorflow as tf

        ones = tf.ones_like(self.head.q_values(self.forward(observation)))
        return tf.maximum(self.masked(observation, ones), 0.0)


Loss = Callable[[QNetwork, QNetwork, Minibatch], Errors]
"""A loss that has been given its settings: it takes the online and the target network."""

ExplorationRule = Callable[[Array, int], Array]
"""From Q-values, `[rows, actions]`, and the step, to the probabilities of training's actions."""


def value_of(values: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
    """Takes `values[row, action[row]]`, with a dense gradient, which is deterministic on a GPU."""
    import tensorflow as tf

    taken = tf.one_hot(action, values.shape[1])[(..., *[None] * (values.shape.rank - 2))]
    return tf.reduce_sum(values * taken, axis=1)


def double_q_target(
    reward_t: tf.Tensor, discount_t: tf.Tensor, q_t: tf.Tensor, selector_t: tf.Tensor
) -> tf.Tensor:
    """The reward, plus the discounted value in `q_t` of the action that `selector_t` prefers.

    With the online network's values as the selector, this is the target of double Q-learning. With
    `q_t` itself, it is that of Q-learning.
    """
    import tensorflow as tf

    return reward_t + discount_t * value_of(q_t, tf.argmax(selector_t, axis=1))


def td_error(q_tm1: tf.Tensor, action_tm1: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """The target less the value of the action that was taken. No gradient reaches the target."""
    import tensorflow as tf

    return tf.stop_gradient(target) - value_of(q_tm1, action_tm1)
