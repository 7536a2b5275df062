"""Trains a pair of towers on weighted rows, and keeps the average of their weights to act with."""

import math
from types import ModuleType

import numpy as np
import tensorflow as tf

from rlfw.agents.bandit.base import Rows
from rlfw.agents.bandit.rewards import RewardScale
from rlfw.agents.bandit.settings import WIDEST_SHORTCUT, NeuralBanditSettings
from rlfw.agents.bandit.towers import Towers
from rlfw.agents.graphs import Graph, repeat
from rlfw.agents.optimizers import Adam
from rlfw.core.extensions import FeatureMap
from rlfw.core.specs import Device, EnvSpec
from rlfw.core.state import State, prefixed
from rlfw.core.types import Array

# The share of the way by which the average moves in an update. It smooths out minibatch noise.
_AVERAGING = 0.02
_BURST = 16


class _QuickAdam(Adam):
    """Gradients shrink by orders of magnitude within days, which the usual 0.999 would lag."""

    square_decay = 0.99


class Fitting:
    def __init__(
        self, settings: NeuralBanditSettings, env: EnvSpec, seed: int, device: Device
    ) -> None:
        self._settings = settings
        self._trained, self.averaged = (
            Towers(env, settings.hidden_units, settings.slots(env), device, seed) for _ in range(2)
        )
        self._weights = {
            name: weight for name, weight in self._trained.variables.items() if weight.trainable
        }
        self._optimizer = _QuickAdam(self._weights, device, epsilon=1e-8)
        self.variables = {
            **prefixed("network", self.averaged.variables),
            **prefixed("trained", self._trained.variables),
            **prefixed("optimizer", self._optimizer.variables),
        }

        self.burst_shape = burst = (min(settings.updates_per_day, _BURST), settings.batch_size)
        size, described = math.prod(env.observation.shape), env.arm_features
        self.graphs = {
            # XLA would compile again for each number of rows.
            "embed": Graph(
                self._embed,
                tf.TensorSpec((None, size)),
                tf.TensorSpec([None], tf.int64),
                tf.TensorSpec((None, described)),
                device=device,
            ),
            "learn": Graph(
                self._burst,
                Rows(
                    tf.TensorSpec((*burst, size)),
                    tf.TensorSpec(burst, tf.int64),
                    tf.TensorSpec((*burst, described)),
                    tf.TensorSpec(burst),
                ),
                tf.TensorSpec(burst),
                tf.TensorSpec([3]),
                device=device,
                xla_wins=True,
            ),
        }

    def _embed(self, contexts: tf.Tensor, slots: tf.Tensor, arms: tf.Tensor) -> tf.Tensor:
        """As one array, which is quicker to fetch than two."""
        towers = self.averaged
        return tf.concat([towers.features(contexts), towers.arm_weights(slots, arms)], axis=0)

    def embed(
        self, contexts: Array, slots: Array, arms: Array, xp: ModuleType = np
    ) -> tuple[Array, Array]:
        """The features of each context and the weights of each arm. All are float32."""
        if xp is not np:
            return self.averaged.features(contexts), self.averaged.arm_weights(slots, arms)
        both = self.graphs["embed"](contexts, slots, arms).numpy()
        return both[: len(contexts)], both[len(contexts) :]

    def train(
        self, rows: Rows, weight: Array, scale: RewardScale, decay: float
    ) -> tuple[Array, float]:
        """One burst, on arrays `[updates, batch, ...]` with slots as actions.

        Returns the outputs, and the mean of the gradients' norms.
        """
        target = scale.target(rows.reward).astype(np.float32)
        constants = np.array([scale.log, scale.offset, decay], np.float32)
        both = self.graphs["learn"](*rows[:3], target, weight.astype(np.float32), constants).numpy()
        return both[:, :-1].astype(np.float64), float(both[:, -1].mean())

    def forget(self, slots: Array) -> None:
        """Puts what belongs to `slots` alone back to zero."""
        for name, variable in self.variables.items():
            if len(slots) and name.split("/")[1] == "own":
                values = np.array(variable.numpy())
                values[slots] = 0
                variable.assign(values)

    def remapped(self, state: State, features: FeatureMap, old_size: int) -> State:
        """The variables of a network for contexts of `old_size`, rearranged for this one's."""
        units, size = self._settings.hidden_units[-1], len(features.source)
        projection = self.averaged.features.projection
        shortcut = features.source if projection is None else np.full(WIDEST_SHORTCUT, -1)
        changed: State = {}
        if projection is not None:
            # Each old input goes on to the same weights as before, directly or projected.
            old = state.get(
                "network/context/projection", np.eye(old_size, WIDEST_SHORTCUT, dtype="f4")
            )
            matrix = np.where(
                features.source[:, None] < 0, projection.numpy(), features.take(old, 0)
            )
            changed = {f"{copy}/context/projection": matrix for copy in ("network", "trained")}
            shortcut[: min(old_size, WIDEST_SHORTCUT)] = np.arange(min(old_size, WIDEST_SHORTCUT))
        for name, variable in self.variables.items():
            values, parts = state.get(name, np.empty(0)), name.split("/")
            if "context/dense_0/kernel" in name:
                changed[name] = features.take(values, 0)
            elif parts[1] == "own" or (parts[1] == "shared" and variable.shape[1] > 1):
                direct = values[:, units:-1]
                if old_size > WIDEST_SHORTCUT >= size:
                    direct = direct @ state["network/context/projection"].T
                direct = features._replace(source=shortcut).take(direct)
                changed[name] = np.hstack([values[:, :units], direct, values[:, -1:]])
        return changed

    def _burst(self, rows: Rows, weight: tf.Tensor, constants: tf.Tensor) -> tf.Tensor:
        log, offset, decay = tf.unstack(constants)
        towers, rate = self._trained, tf.constant(self._settings.learning_rate)

        def update(index: tf.Tensor) -> tf.Tensor:
            context, slot, arm, target = (column[index] for column in rows)
            with tf.GradientTape() as tape:
                output = tf.reduce_sum(towers.features(context) * towers.arm_weights(slot, arm), 1)
                # Under either loss, the gradient at the output is the prediction's error.
                error = tf.where(log > 0, tf.sigmoid(output + offset), output) - target
                loss = tf.reduce_mean(tf.stop_gradient(weight[index] * error) * output)
                loss += decay * towers.penalty()
            norm = self._optimizer.minimize(tape, loss, rate)
            self._move_average()
            return tf.concat([output, [norm]], axis=0)

        return repeat(update, self.burst_shape[0])

    def _move_average(self) -> None:
        """At first it moves faster, so that the initial weights soon leave it."""
        updates = tf.cast(self._optimizer.variables["updates"], tf.float32)
        share = tf.maximum(_AVERAGING, 3 / (updates + 2))
        for name, weight in self._weights.items():
            average = self.averaged.variables[name]
            average.assign_add(share * (weight - average))
