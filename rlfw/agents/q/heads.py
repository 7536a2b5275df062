"""Heads: the last layers of a Q-network, and how to read action values from them."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from rlfw.agents.layers import Features, Layers


@dataclass(frozen=True)
class QHead:
    """A value per action; if `dueling`, a state's plus centred advantages (Wang et al. 2016)."""

    num_actions: int
    dueling: bool = False

    def build(self, layers: Layers, features: Features) -> Features:
        return self._per_action(layers, features)

    def q_values(self, output: tf.Tensor) -> tf.Tensor:
        return output

    def _per_action(self, layers: Layers, features: Features, *points: int) -> Features:
        def outputs(name: str, count: int) -> Features:
            flat = layers.dense(name, features, count * int(np.prod(points)))
            return keras.layers.Reshape((count, *points))(flat) if points else flat

        per_action = outputs("actions", self.num_actions)
        if not self.dueling:
            return per_action
        centred = per_action - keras.ops.mean(per_action, axis=1, keepdims=True)
        return outputs("value", 1) + centred


@dataclass(frozen=True)
class QuantileHead(QHead):
    """Equally likely returns, `[batch, actions, quantiles]`."""

    quantiles: int = 200

    def build(self, layers: Layers, features: Features) -> Features:
        return self._per_action(layers, features, self.quantiles)

    def q_values(self, output: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(output, axis=-1)


@dataclass(frozen=True)
class CategoricalHead(QHead):
    """The logits of evenly spaced returns, `[batch, actions, atoms]`."""

    atoms: int = 51
    low: float = -10.0
    high: float = 10.0

    @property
    def support(self) -> tf.Tensor:
        return tf.constant(np.linspace(self.low, self.high, self.atoms), tf.float32)

    def build(self, layers: Layers, features: Features) -> Features:
        return self._per_action(layers, features, self.atoms)

    def q_values(self, output: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.softmax(output) * self.support, axis=-1)
