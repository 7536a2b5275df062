"""A bandit that predicts each arm's reward with a network, and retrains it day by day."""

import functools
import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from rlfw.agents.bandit.exploration import inverse_gap_weighting
from rlfw.agents.bandit.memory import Rows
from rlfw.agents.drawing import draw
from rlfw.agents.graphs import Graph, read_variables, repeat, value_of, write_variables
from rlfw.agents.networks import Network
from rlfw.agents.optimizers import Adam
from rlfw.agents.settings import NeuralBanditSettings
from rlfw.core.protocols import Policy
from rlfw.core.seeding import generator
from rlfw.core.specs import Device, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Batch, Decision, Learned, Observation


class NeuralBandit:
    """Regresses on the rewards of the arms taken, and explores by inverse-gap weighting."""

    def __init__(
        self, settings: NeuralBanditSettings, env: EnvSpec, seed: int, device: Device
    ) -> None:
        self._settings = settings
        self._num_arms = env.num_actions
        self._acting_rng = generator(seed, "acting")
        self._learning_rng = generator(seed, "learning")
        self.rows_learned = 0
        shape, dtype = env.observation.shape, env.observation.dtype
        self.memory = Rows(
            np.empty((0, *shape), dtype), np.empty(0, np.int32), np.empty(0, np.float32)
        )

        with tf.device(device.name):
            self._network = Network(
                env,
                device,
                kind="auto",
                hidden_units=settings.hidden_units,
                head=lambda layers, features: layers.dense("arms", features, env.num_actions),
                seed=seed,
            )
        self._optimizer = Adam(self._network.variables, device, epsilon=1e-8)
        self.variables = {
            **prefixed("network", self._network.variables),
            **prefixed("optimizer", self._optimizer.variables),
        }

        self._burst_shape = burst = (settings.updates_per_day, settings.batch_size)
        rows = Rows(
            tf.TensorSpec((*burst, *shape), dtype),
            tf.TensorSpec(burst, tf.int32),
            tf.TensorSpec(burst),
        )
        self.graphs = {
            # XLA would compile again for each number of rows.
            "act": Graph(
                self._network.__call__, tf.TensorSpec((None, *shape), dtype), device=device
            ),
            "learn": Graph(
                self._burst, rows, device=device, xla_wins=not self._network.has_convolutions
            ),
        }

    def act(self, observation: Observation, step: int) -> Decision:
        return self._decide(self._acting_rng, observation)

    def policy(self, seed: int) -> Policy:
        """It explores as it does in training: that is the policy which would be served."""
        return functools.partial(self._decide, generator(seed, "acting"))

    def scores(self, observation: Observation) -> Array:
        """The predicted rewards, `[rows, arms]`."""
        contexts = np.asarray(observation.values, self.memory.context.dtype)
        return np.asarray(self.graphs["act"](contexts).numpy(), np.float64)

    def serve(self, observation: tf.Tensor) -> Mapping[str, tf.Tensor]:
        scores = self._network(observation)
        exact = tf.cast(scores, tf.float64)
        probabilities = inverse_gap_weighting(exact, self._gamma(), tf.experimental.numpy)
        best = tf.argmax(scores, axis=1)
        return {"action": best, "probabilities": probabilities, "scores": scores}

    def _decide(self, rng: np.random.Generator, observation: Observation) -> Decision:
        return draw(inverse_gap_weighting(self.scores(observation), self._gamma()), rng)

    def _gamma(self) -> float:
        """The rate of SquareCB's regret bound. It is 0 on the first day, which is thus uniform."""
        return self._settings.greed * math.sqrt(self._num_arms * self.rows_learned)

    def learn(self, batch: Batch, steps: Array) -> Learned:
        today = Rows(batch.observation, batch.action, batch.reward)
        known = self.memory.followed_by(today)
        bursts = self._bursts(len(self.memory.action), len(batch))
        losses = [self.graphs["learn"](*known.take(burst)).numpy() for burst in bursts]
        self.memory = known.latest_per_arm(self._settings.memory)
        self.rows_learned += len(batch)
        metrics = {"loss": float(np.mean(losses)), "memory_rows": float(len(self.memory.action))}
        return Learned(np.size(losses), metrics)

    def _bursts(self, remembered: int, today: int) -> Array:
        """Row numbers, `[bursts, updates, batch]`, with today's after the remembered ones.

        Each of today's rows is among them. At least as many again are drawn from all rows.
        """
        size = math.prod(self._burst_shape)
        total = math.ceil(2 * today / size) * size
        drawn = self._learning_rng.integers(remembered + today, size=total - today)
        rows = np.concatenate([remembered + np.arange(today), drawn])
        return self._learning_rng.permutation(rows).reshape(-1, *self._burst_shape)

    def _burst(self, rows: Rows) -> tf.Tensor:
        """Returns each update's loss."""

        def update(index: tf.Tensor) -> tf.Tensor:
            context, action, reward = (column[index] for column in rows)
            with tf.GradientTape() as tape:
                predicted = value_of(self._network(context, training=True), action)
                loss = tf.reduce_mean(tf.square(predicted - reward))
            self._optimizer.minimize(tape, loss, tf.constant(self._settings.learning_rate))
            return loss

        return repeat(update, self._settings.updates_per_day)

    def weights(self) -> Mapping[str, Array]:
        return read_variables(self._network.variables)

    def get_state(self) -> State:
        return read_variables(self.variables) | {
            **prefixed("memory", self.memory._asdict()),
            "rows_learned": self.rows_learned,
            "acting_rng": self._acting_rng.bit_generator.state,
            "learning_rng": self._learning_rng.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        write_variables(self.variables, state)
        self.memory = Rows(**section("memory", state))
        self.rows_learned = state["rows_learned"]
        self._acting_rng.bit_generator.state = state["acting_rng"]
        self._learning_rng.bit_generator.state = state["learning_rng"]
