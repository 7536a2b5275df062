"""The reward network of a neural bandit that only acts, which needs no TensorFlow."""

import itertools
from types import ModuleType

import numpy as np

from rlfw.core.state import State, section
from rlfw.core.types import Array


class FrozenNetwork:
    """Computes what `NetworkTrainer.embed` does, from the weights in its state."""

    def set_state(self, state: State) -> None:
        self._weights = weights = section("network", state)
        self._context, self._arm = (_Embedding(section(n, weights)) for n in ("context", "arm"))
        self._own = np.pad(weights["own"], [(0, 1), (0, 0)])  # For the arms that have no slot.
        if not self._arm.layers:
            self._own[:, -1] += weights["shared"][0, 0]

    def weights(self) -> dict[str, Array]:
        return dict(self._weights)

    def embed(
        self, contexts: Array, slots: Array, arms: Array, xp: ModuleType = np
    ) -> tuple[Array, Array]:
        arm_weights = xp.take(self._own, slots, axis=0)
        if self._arm.layers:
            arm_weights = arm_weights + xp.matmul(self._arm(arms, xp), self._weights["shared"])
        return self._context(contexts, xp), arm_weights


class _Embedding:
    def __init__(self, weights: State) -> None:
        names = itertools.takewhile(
            lambda name: f"{name}/kernel" in weights, (f"dense_{n}" for n in itertools.count())
        )
        self.layers = [(weights[f"{name}/kernel"], weights[f"{name}/bias"]) for name in names]
        self._projection = weights.get("projection")

    def __call__(self, inputs: Array, xp: ModuleType) -> Array:
        hidden = inputs
        for kernel, bias in self.layers:
            hidden = xp.maximum(xp.matmul(hidden, kernel) + bias, np.float32(0))
        shortcut = inputs if self._projection is None else xp.matmul(inputs, self._projection)
        features: Array = xp.concatenate([hidden, shortcut, xp.ones_like(inputs[:, :1])], axis=1)
        return features
