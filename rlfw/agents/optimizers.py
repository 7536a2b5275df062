"""Optimizers on TensorFlow's fused kernels, which Keras 3's spell out as slower separate ops."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

import tensorflow as tf


class Optimizer(ABC):
    """`variables` is all of its state."""

    _slot_names: ClassVar[tuple[str, ...]]

    def __init__(
        self, weights: Mapping[str, tf.Variable], epsilon: float, max_norm: float | None = None
    ) -> None:
        self._weights = weights
        self._epsilon = epsilon
        self._max_norm = max_norm
        self._updates = tf.Variable(0, dtype=tf.int64)
        self.variables = {"updates": self._updates} | {
            f"{name}/{slot}": tf.Variable(tf.zeros(weight.shape))
            for name, weight in weights.items()
            for slot in self._slot_names
        }

    def minimize(self, tape: tf.GradientTape, loss: tf.Tensor, learning_rate: tf.Tensor) -> None:
        """Takes one step down the gradient of `loss`, which `tape` recorded."""
        gradients = tape.gradient(loss, list(self._weights.values()))
        if self._max_norm is not None:
            gradients, _ = tf.clip_by_global_norm(gradients, self._max_norm)
        self._updates.assign_add(1)
        constants = self._constants(tf.cast(self._updates, tf.float32))
        for (name, weight), gradient in zip(self._weights.items(), gradients, strict=True):
            slots = [self.variables[f"{name}/{slot}"].handle for slot in self._slot_names]
            self._apply(weight.handle, slots, grad=gradient, lr=learning_rate, **constants)

    @abstractmethod
    def _constants(self, update: tf.Tensor) -> dict[str, tf.Tensor]:
        """The kernel's scalar arguments for this update, counted from 1."""

    @abstractmethod
    def _apply(self, weight: tf.Tensor, slots: list[tf.Tensor], **arguments: tf.Tensor) -> None: ...


class Adam(Optimizer):
    """Algorithm 1 of Kingma and Ba 2015: epsilon is added after the bias correction."""

    _slot_names = ("mean", "mean_square")

    def _constants(self, update: tf.Tensor) -> dict[str, tf.Tensor]:
        beta1, beta2 = 0.9, 0.999
        beta2_power = beta2**update
        return {
            "beta1": beta1,
            "beta2": beta2,
            "beta1_power": beta1**update,
            "beta2_power": beta2_power,
            # The kernel adds its epsilon before the correction.
            "epsilon": self._epsilon * tf.sqrt(1 - beta2_power),
        }

    def _apply(self, weight: tf.Tensor, slots: list[tf.Tensor], **arguments: tf.Tensor) -> None:
        tf.raw_ops.ResourceApplyAdam(var=weight, m=slots[0], v=slots[1], **arguments)


class CenteredRMSProp(Optimizer):
    """That of Mnih et al. 2015: decay 0.95, no momentum, and epsilon inside the root."""

    _slot_names = ("mean", "mean_square", "step")

    def _constants(self, update: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"rho": 0.95, "momentum": 0.0, "epsilon": self._epsilon}

    def _apply(self, weight: tf.Tensor, slots: list[tf.Tensor], **arguments: tf.Tensor) -> None:
        mean, mean_square, step = slots
        tf.raw_ops.ResourceApplyCenteredRMSProp(
            var=weight, mg=mean, ms=mean_square, mom=step, **arguments
        )
