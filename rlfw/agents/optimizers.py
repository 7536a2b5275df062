"""Optimizers whose step for a weight is one compiled call, where Keras 3's is a dozen ops."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping

import tensorflow as tf

from rlfw.agents.graphs import fused
from rlfw.agents.settings import NetworkSettings
from rlfw.core.specs import Device

LOSS_SCALE = 256.0
"""The initial and largest loss scale. It keeps small gradients from rounding to 0 in float16."""
_REGROWTH = 2 ** (1 / 1000)  # An overflow halves the scale, and 1,000 sound updates double it.


class Optimizer(ABC):
    """Keeps moving averages of each weight's gradient and of its square, in `variables`."""

    mean_decay: float
    square_decay: float

    def __init__(
        self,
        weights: Mapping[str, tf.Variable],
        device: Device,
        epsilon: float,
        max_norm: float | None = None,
        scales_loss: bool = False,
    ) -> None:
        self._weights = weights
        self._epsilon = epsilon
        self._max_norm = max_norm
        self._steps = {
            name: fused(functools.partial(self._update_weight, name), device) for name in weights
        }
        with tf.device(device.name):
            self.variables = {"updates": tf.Variable(0, dtype=tf.int64)} | {
                f"{name}/{average}": tf.Variable(tf.zeros(weight.shape))
                for name, weight in weights.items()
                for average in ("mean", "square")
            }
            if scales_loss:
                self.variables["loss_scale"] = tf.Variable(LOSS_SCALE)

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
        """Takes one step down the gradient of `loss`, and returns its norm before any clipping."""
        gradients = self._gradients(tape, loss)
        norm = tf.linalg.global_norm(gradients)
        if self._max_norm is not None:
            gradients, _ = tf.clip_by_global_norm(gradients, self._max_norm, norm)
        update = tf.cast(self.variables["updates"].assign_add(1), tf.float32)
        # One call per weight lets the last layers move while the first ones' gradients are found.
        for name, gradient in zip(self._weights, gradients, strict=True):
            self._steps[name](tf.convert_to_tensor(gradient), rate, update)
        return norm

    def _gradients(self, tape: tf.GradientTape, loss: tf.Tensor) -> list[tf.Tensor]:
        weights = list(self._weights.values())
        if (variable := self.variables.get("loss_scale")) is None:
            return list(tape.gradient(loss, weights, None, "zero"))
        scale = variable.read_value()
        scaled = tape.gradient(loss, weights, scale, "zero")
        # An update that overflows counts as a gradient of 0.
        finite = tf.math.is_finite(tf.linalg.global_norm(scaled))
        variable.assign(tf.where(finite, tf.minimum(scale * _REGROWTH, LOSS_SCALE), scale / 2))
        return [tf.where(finite, gradient / scale, 0.0) for gradient in scaled]

    def _update_weight(
        self, name: str, gradient: tf.Tensor, rate: tf.Tensor, update: tf.Tensor
    ) -> None:
        mean, square = self.variables[f"{name}/mean"], self.variables[f"{name}/square"]
        mean.assign(self.mean_decay * mean + (1 - self.mean_decay) * gradient)
        square.assign(self.square_decay * square + (1 - self.square_decay) * tf.square(gradient))
        self._weights[name].assign_sub(rate * self._direction(gradient, mean, square, update))

    @abstractmethod
    def _direction(
        self, gradient: tf.Tensor, mean: tf.Tensor, square: tf.Tensor, update: tf.Tensor
    ) -> tf.Tensor:
        """Returns the step at a learning rate of 1. `update` counts from 1."""


class Adam(Optimizer):
    """Algorithm 1 of Kingma and Ba 2015: epsilon is added after the bias correction."""

    mean_decay, square_decay = 0.9, 0.999

    def _direction(
        self, gradient: tf.Tensor, mean: tf.Tensor, square: tf.Tensor, update: tf.Tensor
    ) -> tf.Tensor:
        # Arranged so that the corrections are scalars, and each weight costs one division.
        root = tf.sqrt(1 - self.square_decay**update)
        scale = root / (1 - self.mean_decay**update)
        return scale * mean / (tf.sqrt(square) + self._epsilon * root)


class CenteredRMSProp(Optimizer):
    """The RMSProp of Mnih et al. 2015: centred, with no momentum, and epsilon inside the root."""

    mean_decay, square_decay = 0.95, 0.95

    def _direction(
        self, gradient: tf.Tensor, mean: tf.Tensor, square: tf.Tensor, update: tf.Tensor
    ) -> tf.Tensor:
        # Rounding can make the variance of a steady gradient negative.
        variance = tf.maximum(square - tf.square(mean), 0.0)
        return gradient * tf.math.rsqrt(variance + self._epsilon)


def optimizer_of(
    settings: NetworkSettings,
    weights: Mapping[str, tf.Variable],
    device: Device,
    name: str = "adam",
) -> Optimizer:
    kind = Adam if name == "adam" else CenteredRMSProp
    halves = device.precision == "mixed_float16"
    return kind(weights, device, settings.optimizer_epsilon, settings.max_gradient_norm, halves)
