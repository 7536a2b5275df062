"""Heads: the last layers of a Q-network, and how to read action values from them."""

from dataclasses import dataclass
from typing import Protocol

import keras
import tensorflow as tf

from rlfw.agents.layers import Features, Layers


class Head(Protocol):
    def build(self, layers: Layers, features: Features) -> Features:
        """The network's output, `[batch, actions, ...]`."""

    def q_values(self, output: tf.Tensor) -> tf.Tensor:
        """`[batch, actions]`."""


@dataclass(frozen=True)
class QHead:
    """A value per action; if `dueling`, a state's plus centred advantages (Wang et al. 2016)."""

    num_actions: int
    dueling: bool = False

    def build(self, layers: Layers, features: Features) -> Features:
        per_action = layers.dense("actions", features, self.num_actions)
        if not self.dueling:
            return per_action
        centred = per_action - keras.ops.mean(per_action, axis=1, keepdims=True)
        return layers.dense("value", features, 1) + centred

    def q_values(self, output: tf.Tensor) -> tf.Tensor:
        return output
