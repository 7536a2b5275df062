"""The bandit's network: a context's features, an arm's weights, and their product as its score."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rlfw.agents.bandit.settings import WIDEST_SHORTCUT, last_layer_width
from rlfw.agents.networks import Network
from rlfw.core.seeding import derive_seed, generator
from rlfw.core.specs import ArraySpec, Device, EnvSpec
from rlfw.core.state import prefixed

_ARM_UNITS = 32
# Up to here, a product with one-hot rows is quicker than a look-up and its scattered gradient.
_FEW_SLOTS = 64
# Where arms have features, how much harder an arm's own weights decay, and its own intercept.
_OWN_DECAY, _OWN_INTERCEPT_DECAY = 100.0, 3.0


class _Tower:
    """Vectors to `[hidden units, the vector itself, 1]`.

    The vector's shortcut gives a linear model where the data allow no more. It also lets the
    posterior tell a new kind of row from those that the hidden units map it close to.
    """

    def __init__(self, size: int, units: Sequence[int], device: Device, seed: int) -> None:
        spec = EnvSpec(observation=ArraySpec((size,)), num_actions=0, num_envs=1)
        self._network = Network(
            spec, device, kind="mlp", hidden_units=units, head=lambda _, x: x, seed=seed
        )
        self.variables = dict(self._network.variables)
        self.width = last_layer_width(size, units)
        self.projection = None
        if size > WIDEST_SHORTCUT:
            normals = generator(seed, "shortcut").standard_normal((size, WIDEST_SHORTCUT), "f4")
            self.projection = tf.Variable(normals / math.sqrt(WIDEST_SHORTCUT), trainable=False)
            self.variables["projection"] = self.projection

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        shortcut = x if self.projection is None else tf.matmul(x, self.projection)
        return tf.concat([self._network(x), shortcut, tf.ones_like(x[:, :1])], axis=1)


class Towers:
    """An arm's weights are its own, plus a function of its features that all arms share."""

    def __init__(
        self, env: EnvSpec, units: Sequence[int], slots: int, device: Device, seed: int
    ) -> None:
        self._slots = slots
        with tf.device(device.name):
            self.features = _Tower(math.prod(env.observation.shape), units, device, seed)
            self._arm_tower = None
            if env.arm_features:
                arm_seed = derive_seed(seed, "arms")
                self._arm_tower = _Tower(env.arm_features, [_ARM_UNITS], device, arm_seed)
            shape = (self._arm_tower.width, self.features.width) if self._arm_tower else (1, 1)
            self._shared = tf.Variable(tf.zeros(shape))
            self._own = tf.Variable(tf.zeros((slots, self.features.width)))
        self.variables: dict[str, tf.Variable] = {
            **prefixed("context", self.features.variables),
            **prefixed("arm", self._arm_tower.variables if self._arm_tower else {}),
            "shared": self._shared,
            "own": self._own,
        }

    def arm_weights(self, slots: tf.Tensor, arm_features: tf.Tensor) -> tf.Tensor:
        if self._slots <= _FEW_SLOTS:
            own = tf.matmul(tf.one_hot(slots, self._slots), self._own)
        else:
            own = tf.gather(tf.pad(self._own, [(0, 1), (0, 0)]), slots)
        if self._arm_tower is None:
            # Only the level is shared: what one arm fails at says little of the others.
            return own + tf.pad(self._shared, [(0, 0), (self.features.width - 1, 0)])
        return own + tf.matmul(self._arm_tower(arm_features), self._shared)

    def penalty(self) -> tf.Tensor:
        """Half the weighted sum of squares. Only the level of all rewards is free."""
        shared, own = np.ones(self._shared.shape, "f4"), np.ones(self.features.width, "f4")
        shared[-1, -1] = 0
        if self._arm_tower:
            own[:-1], own[-1] = _OWN_DECAY, _OWN_INTERCEPT_DECAY
        # A free bias would sink as its kernel decays, and the unit could never come back.
        hidden = (weight for name, weight in self.variables.items() if "/dense_" in name)
        squares = [shared * self._shared**2, own * self._own**2, *map(tf.square, hidden)]
        return tf.add_n([tf.reduce_sum(square) for square in squares]) / 2
