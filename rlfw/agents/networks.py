"""Keras 3 networks with seeded weights and stable names. gin reaches their internals."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import gin
import keras
import tensorflow as tf

from rlfw.core.errors import UsageError
from rlfw.core.seeding import derive_seed
from rlfw.core.specs import EnvSpec

# A symbolic Keras tensor.
Features = Any


class Layers:
    """Adds layers whose first weights depend only on the seed and the layer's name."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def dense(self, name: str, x: Features, units: int) -> Features:
        return keras.layers.Dense(units, **self._named(name, fan_in=x.shape[-1]))(x)

    def convolution(
        self, name: str, x: Features, filters: int, kernel: int, stride: int, padding: str
    ) -> Features:
        if padding == "valid" and min(x.shape[1:3]) < kernel:
            raise UsageError(
                "The frames are too small for this network's convolutions. "
                "Raise env.frame_size, or set agent.network=small or agent.network=mlp."
            )
        options = self._named(name, fan_in=kernel * kernel * x.shape[-1])
        return keras.layers.Conv2D(filters, kernel, stride, padding, activation="relu", **options)(
            x
        )

    def _named(self, name: str, fan_in: int) -> dict[str, Any]:
        """Uniform within 1 / sqrt(fan in), the initialisation that DQN's recipes were tuned on."""
        bound = 1 / math.sqrt(fan_in)
        return {"name": name} | {
            f"{part}_initializer": keras.initializers.RandomUniform(
                -bound, bound, seed=derive_seed(self._seed, name, part) % (2**31 - 1)
            )
            for part in ("kernel", "bias")
        }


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


@gin.configurable(module="rlfw", allowlist=["activation", "layer_norm"])
def dense_layers(
    layers: Layers,
    x: Features,
    units: Sequence[int],
    activation: str = "relu",
    layer_norm: bool = False,
) -> Features:
    for index, width in enumerate(units):
        x = layers.dense(f"dense_{index}", x, width)
        if layer_norm:
            x = keras.layers.LayerNormalization(name=f"layer_norm_{index}")(x)
        x = keras.layers.Activation(activation)(x)
    return x


def _picture(frames: Features) -> Features:
    """uint8 `[stack, height, width]` or with `[channels]`, as `[height, width, all]` in [0, 1]."""
    x = keras.ops.moveaxis(keras.ops.cast(frames, "float32") * (1 / 255), 1, 3)
    return keras.layers.Reshape((*x.shape[1:3], -1))(x) if len(x.shape) == 5 else x


class Network:
    """Observations `[batch, ...]` through convolutions if any, dense layers, and a head."""

    def __init__(
        self,
        env: EnvSpec,
        *,
        kind: str,
        hidden_units: Sequence[int],
        head: Callable[[Layers, Features], Features],
        seed: int,
    ) -> None:
        if kind == "auto":
            kind = "nature" if env.frames else "mlp"
        convolutions = {"nature": nature_cnn, "small": small_cnn, "mlp": None}[kind]
        self.has_convolutions = convolutions is not None

        layers = Layers(seed)
        observation = keras.Input(env.observation.shape, dtype=env.observation.dtype)
        x = _picture(observation) if env.frames else observation
        if convolutions:
            x = convolutions(layers, x)
        if len(x.shape) != 2:
            x = keras.layers.Reshape((math.prod(x.shape[1:]),))(x)
        self._model = keras.Model(observation, head(layers, dense_layers(layers, x, hidden_units)))
        self.variables: dict[str, tf.Variable] = {
            f"{layer.name}/{weight.name}": weight.value
            for layer in self._model.layers
            for weight in layer.weights
        }

    def __call__(self, observation: tf.Tensor) -> tf.Tensor:
        return self._model(observation)
