"""What a plugin's loss, head and exploration rule take and give. It needs no TensorFlow."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rlfw.core.types import Array

if TYPE_CHECKING:
    import tensorflow as tf

    from rlfw.agents.layers import Features, Layers

Forward = Callable[["tf.Tensor"], "tf.Tensor"]
"""A network, from observations to its head's output."""


class Minibatch(NamedTuple):
    """Tensors of `[batch, ...]`. `_tm1` is the step acted on, and `_t` the one that it led to."""

    observation_tm1: tf.Tensor
    action_tm1: tf.Tensor
    reward_t: tf.Tensor
    discount_t: tf.Tensor
    observation_t: tf.Tensor


class Errors(NamedTuple):
    """Tensors of `[batch]`."""

    loss: tf.Tensor
    td_error: tf.Tensor
    priority: tf.Tensor | None = None
    """None for the size of the TD error."""


class Head(Protocol):
    def build(self, layers: Layers, features: Features) -> Features:
        """The network's output, `[batch, actions, ...]`."""

    def q_values(self, output: tf.Tensor) -> tf.Tensor:
        """`[batch, actions]`."""


PlainLoss = Callable[[Forward, Forward, Minibatch], Errors]
"""Takes the online network, the target network and a minibatch."""

Rule = Callable[[Array, int], Array]
"""From Q-values, `[rows, actions]`, and the step, to the probabilities of training's actions."""
