"""The neural bandit's reward network, and its gradient updates."""

import math
from collections.abc import Sequence
from types import ModuleType

import numpy as np
import tensorflow as tf

from rlfw.agents.bandit.base import Rows
from rlfw.agents.bandit.rewards import RewardScale
from rlfw.agents.bandit.settings import MAX_SHORTCUT, NeuralBanditSettings, last_layer_width
from rlfw.agents.graphs import Graph, read_variables, repeat, write_variables
from rlfw.agents.networks import Network
from rlfw.agents.optimizers import Adam
from rlfw.core.extensions import FeatureMap
from rlfw.core.seeding import derive_seed, generator
from rlfw.core.specs import ArraySpec, Device, Discrete, EnvSpec
from rlfw.core.state import State, prefixed
from rlfw.core.types import Array

_ARM_UNITS = 32
# Up to here, a product with one-hot rows is quicker than a look-up and its scattered gradient.
_FEW_SLOTS = 64
# Where arms have features, how much harder an arm's own weights decay, and its own intercept.
_OWN_DECAY, _OWN_INTERCEPT_DECAY = 100.0, 3.0

# The step of the weights' moving average (Polyak averaging), which smooths out minibatch noise.
_AVERAGING = 0.02
_BURST = 16  # Updates in one call of the graph.


class _Embedding:
    """Maps a vector to `[hidden units, the vector itself, 1]`.

    The vector's shortcut gives a linear model where the data allow no more. It also lets the
    posterior tell a new kind of row from those that the hidden units map it close to.
    """

    def __init__(self, size: int, units: Sequence[int], device: Device, seed: int) -> None:
        spec = EnvSpec(observation=ArraySpec((size,)), action=Discrete(0), num_envs=1)
        self._network = Network(
            spec, device, kind="mlp", hidden_units=units, head=lambda _, x: x, seed=seed
        )
        self.variables = dict(self._network.variables)
        self.width = last_layer_width(size, units)
        self.projection = None
        if size > MAX_SHORTCUT:
            standard_normals = generator(seed, "shortcut").standard_normal(
                (size, MAX_SHORTCUT), "f4"
            )
            self.projection = tf.Variable(
                standard_normals / math.sqrt(MAX_SHORTCUT), trainable=False
            )
            self.variables["projection"] = self.projection

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        shortcut = x if self.projection is None else tf.matmul(x, self.projection)
        return tf.concat([self._network(x), shortcut, tf.ones_like(x[:, :1])], axis=1)


class RewardNetwork:
    """Scores a (context, arm) pair as the dot product of context features and arm weights.

    An arm's weights are its own, plus a function of its features that all arms share.
    """

    def __init__(
        self, env: EnvSpec, units: Sequence[int], slots: int, device: Device, seed: int
    ) -> None:
        self._slots = slots
        with tf.device(device.name):
            self.features = _Embedding(math.prod(env.observation_array.shape), units, device, seed)
            self._arm_embedding = None
            if env.arm_features:
                arm_seed = derive_seed(seed, "arms")
                self._arm_embedding = _Embedding(env.arm_features, [_ARM_UNITS], device, arm_seed)
            shape = (
                (self._arm_embedding.width, self.features.width) if self._arm_embedding else (1, 1)
            )
            self._shared = tf.Variable(tf.zeros(shape))
            self._own = tf.Variable(tf.zeros((slots, self.features.width)))
        self.variables: dict[str, tf.Variable] = {
            **prefixed("context", self.features.variables),
            **prefixed("arm", self._arm_embedding.variables if self._arm_embedding else {}),
            "shared": self._shared,
            "own": self._own,
        }

    def arm_weights(self, slots: tf.Tensor, arm_features: tf.Tensor) -> tf.Tensor:
        if self._slots <= _FEW_SLOTS:
            own = tf.matmul(tf.one_hot(slots, self._slots), self._own)
        else:
            own = tf.gather(tf.pad(self._own, [(0, 1), (0, 0)]), slots)
        if self._arm_embedding is None:
            # Only the level is shared: what one arm fails at says little of the others.
            return own + tf.pad(self._shared, [(0, 0), (self.features.width - 1, 0)])
        return own + tf.matmul(self._arm_embedding(arm_features), self._shared)

    def penalty(self) -> tf.Tensor:
        """Returns half a weighted sum of the squared weights. Only the overall level is free."""
        shared, own = np.ones(self._shared.shape, "f4"), np.ones(self.features.width, "f4")
        shared[-1, -1] = 0
        if self._arm_embedding:
            own[:-1], own[-1] = _OWN_DECAY, _OWN_INTERCEPT_DECAY
        # A free bias would sink as its kernel decays, and the unit could never come back.
        hidden = (weight for name, weight in self.variables.items() if "/dense_" in name)
        squares = [shared * self._shared**2, own * self._own**2, *map(tf.square, hidden)]
        return tf.add_n([tf.reduce_sum(square) for square in squares]) / 2


class _FastAdam(Adam):
    """Adam with a short memory: gradients shrink by orders of magnitude within days."""

    square_decay = 0.99


class NetworkTrainer:
    """Trains a `RewardNetwork` on weighted rows, and keeps a moving average of it to act with."""

    def __init__(
        self, settings: NeuralBanditSettings, env: EnvSpec, seed: int, device: Device
    ) -> None:
        self._settings = settings
        arguments = env, settings.hidden_units, settings.slots(env), device, seed
        self._trained, self.averaged = RewardNetwork(*arguments), RewardNetwork(*arguments)
        self._weights = {
            name: weight for name, weight in self._trained.variables.items() if weight.trainable
        }
        self._optimizer = _FastAdam(self._weights, device, epsilon=1e-8)
        self.variables = {
            **prefixed("network", self.averaged.variables),
            **prefixed("trained", self._trained.variables),
            **prefixed("optimizer", self._optimizer.variables),
        }

        self.burst_shape = burst = (min(settings.updates_per_day, _BURST), settings.batch_size)
        size, described = math.prod(env.observation_array.shape), env.arm_features
        self.graphs = {
            "embed": Graph(
                self._embed,
                tf.TensorSpec((None, size)),
                tf.TensorSpec([None], tf.int64),
                tf.TensorSpec((None, described)),
                device=device,
                shapes_vary=True,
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
        """Computes both results of `embed` as one array, which is quicker to fetch than two."""
        network = self.averaged
        return tf.concat([network.features(contexts), network.arm_weights(slots, arms)], axis=0)

    def embed(
        self, contexts: Array, slots: Array, arms: Array, xp: ModuleType = np
    ) -> tuple[Array, Array]:
        """Returns the features of each context and the weights of each arm. All are float32."""
        if xp is not np:
            return self.averaged.features(contexts), self.averaged.arm_weights(slots, arms)
        both = self.graphs["embed"](contexts, slots, arms).numpy()
        return both[: len(contexts)], both[len(contexts) :]

    def train(
        self, rows: Rows, weight: Array, scale: RewardScale, decay: float
    ) -> tuple[Array, float]:
        """Runs one burst of updates, on arrays `[updates, batch, ...]` with slots as actions.

        Returns the outputs, and the mean of the gradients' norms.
        """
        target = scale.target(rows.reward).astype(np.float32)
        constants = np.array([scale.log, scale.offset, decay], np.float32)
        both = self.graphs["learn"](*rows[:3], target, weight.astype(np.float32), constants).numpy()
        return both[:, :-1].astype(np.float64), float(both[:, -1].mean())

    def weights(self) -> dict[str, Array]:
        """Returns those of the network that acts."""
        return read_variables(self.averaged.variables)

    def get_state(self) -> State:
        return read_variables(self.variables)

    def set_state(self, state: State) -> None:
        write_variables(self.variables, state)

    def forget(self, slots: Array) -> None:
        """Resets the own weights of `slots` to zero, in both networks and in the optimizer."""
        for name, variable in self.variables.items():
            if len(slots) and name.split("/")[1] == "own":
                values = np.array(variable.numpy())
                values[slots] = 0
                variable.assign(values)

    def remapped(self, state: State, features: FeatureMap, old_size: int) -> State:
        """Rearranges the saved variables of a network for contexts of `old_size`, for this one."""
        units, size = self._settings.hidden_units[-1], len(features.source)
        projection = self.averaged.features.projection
        shortcut = features.source if projection is None else np.full(MAX_SHORTCUT, -1)
        changed: State = {}
        if projection is not None:
            # Each old input goes on to the same weights as before, directly or projected.
            old = state.get(
                "network/context/projection", np.eye(old_size, MAX_SHORTCUT, dtype="f4")
            )
            matrix = np.where(
                features.source[:, None] < 0, projection.numpy(), features.take(old, 0)
            )
            changed = {f"{copy}/context/projection": matrix for copy in ("network", "trained")}
            shortcut[: min(old_size, MAX_SHORTCUT)] = np.arange(min(old_size, MAX_SHORTCUT))
        for name, variable in self.variables.items():
            values, parts = state.get(name, np.empty(0)), name.split("/")
            if "context/dense_0/kernel" in name:
                changed[name] = features.take(values, 0)
            elif parts[1] == "own" or (parts[1] == "shared" and variable.shape[1] > 1):
                direct = values[:, units:-1]
                if old_size > MAX_SHORTCUT >= size:
                    direct = direct @ state["network/context/projection"].T
                direct = features._replace(source=shortcut).take(direct)
                changed[name] = np.hstack([values[:, :units], direct, values[:, -1:]])
        return changed

    def _burst(self, rows: Rows, weight: tf.Tensor, constants: tf.Tensor) -> tf.Tensor:
        log, offset, decay = tf.unstack(constants)
        network, rate = self._trained, tf.constant(self._settings.learning_rate)

        def update(index: tf.Tensor) -> tf.Tensor:
            context, slot, arm, target = (column[index] for column in rows)
            with tf.GradientTape() as tape:
                output = tf.reduce_sum(
                    network.features(context) * network.arm_weights(slot, arm), 1
                )
                # Under either loss, the gradient at the output is the prediction's error.
                error = tf.where(log > 0, tf.sigmoid(output + offset), output) - target
                loss = tf.reduce_mean(tf.stop_gradient(weight[index] * error) * output)
                loss += decay * network.penalty()
            norm = self._optimizer.minimize(tape, loss, rate)
            self._move_average()
            return tf.concat([output, [norm]], axis=0)

        return repeat(update, self.burst_shape[0])

    def _move_average(self) -> None:
        updates = tf.cast(self._optimizer.variables["updates"], tf.float32)
        # The average moves faster at first, so that it soon forgets the initial weights.
        share = tf.maximum(_AVERAGING, 3 / (updates + 2))
        for name, weight in self._weights.items():
            average = self.averaged.variables[name]
            average.assign_add(share * (weight - average))
