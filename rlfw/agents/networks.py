"""The networks that agents are built on. gin reaches their internals."""

import math
from collections.abc import Callable, Sequence

import gin
import keras
import tensorflow as tf

from rlfw.agents.layers import Features, Layers, Picture
from rlfw.core.specs import Device, EnvSpec


@gin.configurable(module="rlfw", allowlist=["filters", "padding"])
def nature_cnn(
    layers: Layers, x: Features, filters: Sequence[int] = (32, 64, 64), padding: str = "valid"
) -> Features:
    """The convolutions of Mnih et al. 2015."""
    return _convolutions(layers, x, filters, [(8, 4), (4, 2), (3, 1)], padding)


@gin.configurable(module="rlfw", allowlist=["filters", "padding"])
def small_cnn(
    layers: Layers, x: Features, filters: Sequence[int] = (16, 32), padding: str = "valid"
) -> Features:
    """The convolutions of Mnih et al. 2013."""
    return _convolutions(layers, x, filters, [(8, 4), (4, 2)], padding)


def _convolutions(
    layers: Layers,
    x: Features,
    filters: Sequence[int],
    kernels_and_strides: Sequence[tuple[int, int]],
    padding: str,
) -> Features:
    if len(filters) != len(kernels_and_strides):
        raise ValueError(f"filters needs {len(kernels_and_strides)} numbers, not {filters}.")
    for index, (count, shape) in enumerate(zip(filters, kernels_and_strides, strict=True)):
        x = layers.convolution(f"convolution_{index}", x, count, *shape, padding)
    return x


@gin.configurable(module="rlfw", allowlist=["activation"])
def dense_layers(
    layers: Layers,
    x: Features,
    units: Sequence[int],
    layer_norm: bool,
    activation: str = "relu",
) -> Features:
    for index, width in enumerate(units):
        x = layers.dense(f"dense_{index}", x, width)
        if layer_norm:
            x = keras.layers.LayerNormalization(epsilon=1e-5, name=f"layer_norm_{index}")(x)
        x = keras.layers.Activation(activation)(x)
    return x


class Network:
    """Observations `[batch, ...]` through convolutions if any, dense layers, and a head."""

    def __init__(
        self,
        env: EnvSpec,
        device: Device,
        *,
        kind: str,
        hidden_units: Sequence[int],
        head: Callable[[Layers, Features], Features],
        seed: int,
        layer_norm: bool = False,
    ) -> None:
        if kind == "auto":
            kind = "nature" if env.frames else "mlp"
        convolutions = {"nature": nature_cnn, "small": small_cnn, "mlp": None}[kind]
        self.has_convolutions = convolutions is not None

        layers = Layers(seed)
        observation = keras.Input(env.observation.shape, dtype=env.observation.dtype)
        x = Picture(device)(observation) if env.frames else observation
        if convolutions:
            x = convolutions(layers, x)
        if len(x.shape) != 2:
            x = keras.layers.Reshape((math.prod(x.shape[1:]),))(x)
        x = dense_layers(layers, x, hidden_units, layer_norm)
        self._model = keras.Model(observation, head(layers, x))
        self.variables: dict[str, tf.Variable] = {
            f"{layer.name}/{weight.name}": weight.value
            for layer in self._model.layers
            for weight in layer.weights
        }

    def __call__(self, observation: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self._model(observation, training=training)

    def dead_share(self, observation: tf.Tensor) -> tf.Tensor:
        """The share of its hidden units and filters whose output is 0 for every row."""
        kinds = keras.layers.Conv2D | keras.layers.Activation
        hidden = [layer.output for layer in self._model.layers if isinstance(layer, kinds)]
        if not hidden:
            return tf.constant(0.0)
        outputs = tf.nest.flatten(keras.Model(self._model.input, hidden)(observation))
        dead = [tf.reduce_all(x == 0, axis=range(x.shape.rank - 1)) for x in outputs]
        return tf.reduce_mean(tf.cast(tf.concat(dead, axis=0), tf.float32))
