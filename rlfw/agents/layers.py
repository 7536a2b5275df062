"""Keras 3 layers with seeded weights and stable names."""

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from rlfw.agents.graphs import fused
from rlfw.core.errors import UsageError
from rlfw.core.seeding import derive_seed
from rlfw.core.specs import Device

# A symbolic Keras tensor.
Features = Any

# Entries from which a kernel outgrows the cache, so that transposing it is slow.
_WIDE_KERNEL = 500_000


@tf.custom_gradient
def _product(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    """`x @ kernel`. Its gradient transposes the small batch, not the large kernel."""

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        for_x = tf.transpose(tf.matmul(kernel, upstream, transpose_b=True))
        return for_x, tf.matmul(x, upstream, transpose_a=True)

    return tf.matmul(x, kernel), gradients


class _WideDense(keras.layers.Dense):
    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        # A SavedModel that holds a custom gradient warns whenever it is loaded.
        product = _product if training else tf.matmul
        return product(inputs, tf.convert_to_tensor(self.kernel)) + self.bias


class Picture(keras.layers.Layer):
    """uint8 `[stack, height, width]` or with `[channels]`, as `[height, width, all]` in [0, 1]."""

    def __init__(self, device: Device) -> None:
        super().__init__(name="picture")
        self._convert = fused(self._converted, device)

    def call(self, frames: tf.Tensor) -> tf.Tensor:
        return self._convert(frames)

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        batch, stack, height, width, *channels = shape
        return batch, height, width, stack * math.prod(channels)

    def _converted(self, frames: tf.Tensor) -> tf.Tensor:
        order = (0, 2, 3, 1, 4)[: frames.shape.rank]
        x = tf.transpose(tf.cast(frames, tf.float32) * (1 / 255), order)
        return tf.reshape(x, (-1, *self.compute_output_shape(tuple(frames.shape))[1:]))


class Layers:
    """Adds layers whose first weights depend only on the seed and the layer's name."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def dense(self, name: str, x: Features, units: int) -> Features:
        layer = _WideDense if x.shape[-1] * units >= _WIDE_KERNEL else keras.layers.Dense
        return layer(units, **self._named(name, fan_in=x.shape[-1]))(x)

    def convolution(
        self, name: str, x: Features, filters: int, kernel: int, stride: int, padding: str
    ) -> Features:
        if padding == "valid" and min(x.shape[1:3]) < kernel:
            raise UsageError(
                "The frames are too small for this network's convolutions. "
                "Raise env.frame_size, or choose a smaller agent.network."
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
