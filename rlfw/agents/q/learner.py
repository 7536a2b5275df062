"""The one Q-learner. A variant of DQN is a loss, a head and an exploration rule given to it."""

import functools
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from rlfw.agents.drawing import draw
from rlfw.agents.graphs import Graph, read_variables, repeat, write_variables
from rlfw.agents.networks import Network
from rlfw.agents.optimizers import Adam, CenteredRMSProp
from rlfw.agents.q.exploration import Exploration
from rlfw.agents.q.heads import Head
from rlfw.agents.q.losses import Loss, Minibatch
from rlfw.agents.schedules import Linear
from rlfw.agents.settings import DQNSettings
from rlfw.core.protocols import Policy
from rlfw.core.seeding import generator
from rlfw.core.specs import Device, EnvSpec
from rlfw.core.state import State, prefixed
from rlfw.core.types import Array, Batch, Decision, Learned, Observation


class QLearner:
    """An online and a target network, trained in bursts of updates that are each one call."""

    def __init__(
        self,
        settings: DQNSettings,
        env: EnvSpec,
        seed: int,
        device: Device,
        *,
        head: Head,
        loss: Loss,
        exploration: Exploration,
    ) -> None:
        self._settings = settings
        self._head, self._loss, self._exploration = head, loss, exploration
        self._observation_dtype = env.observation.dtype
        self._rng = generator(seed, "acting")
        self._target_period = 0
        self.target_syncs = 0

        rate = settings.learning_rate
        self._learning_rate = Linear(rate, rate * settings.decay_to, settings.decay_steps)
        optimizer = {"adam": Adam, "rmsprop": CenteredRMSProp}[settings.optimizer]
        network = functools.partial(
            Network,
            env,
            device,
            kind=settings.network,
            hidden_units=settings.hidden_units,
            layer_norm=settings.layer_norm,
            head=head.build,
            seed=seed,
        )
        with tf.device(device.name):
            self._online, self._target = network(), network()
        self._optimizer = optimizer(
            self._online.variables, device, settings.optimizer_epsilon, settings.max_gradient_norm
        )
        self.variables = {
            **prefixed("online", self._online.variables),
            **prefixed("target", self._target.variables),
            **prefixed("optimizer", self._optimizer.variables),
        }

        observation = tf.TensorSpec((None, *env.observation.shape), env.observation.dtype)
        action, number = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None])
        batch = Minibatch(observation, action, number, number, observation)
        # On a CPU, XLA wins on small dense networks and loses on convolutions.
        graph = functools.partial(Graph, device=device, xla_wins=not self._online.has_convolutions)
        self.graphs = {
            "act": graph(self._q_values, observation),
            "learn": graph(self._burst, batch, number),
            "sync": graph(self._sync),
            "examine": Graph(self._online.dead_share, observation, device=device),
        }

    def act(self, observation: Observation, step: int) -> Decision:
        return self._decide(self._rng, step, observation)

    def policy(self, seed: int) -> Policy:
        return functools.partial(self._decide, generator(seed, "acting"), None)

    def q_values(self, observation: Observation) -> Array:
        """`[rows, actions]`."""
        values = np.asarray(observation.values, self._observation_dtype)
        q: Array = self.graphs["act"](values).numpy()
        return q

    def serve(self, observation: tf.Tensor) -> Mapping[str, tf.Tensor]:
        q = self._q_values(observation)
        greedy = tf.argmax(q, axis=1)
        return {"action": greedy, "probabilities": self._exploration.served(q), "q_values": q}

    def _decide(
        self, rng: np.random.Generator, step: int | None, observation: Observation
    ) -> Decision:
        q = self.q_values(observation)
        return draw(self._exploration.probabilities(q, step), rng, scores=q)

    def learn(self, batch: Batch, steps: Array) -> Learned:
        """Syncs the target before the first update at or past each multiple of `target_every`."""
        size = self._settings.batch_size
        if len(batch) != len(steps) * size:
            raise ValueError(
                f"{len(steps)} updates need {len(steps) * size} rows, not {len(batch)}."
            )
        columns = (
            batch.observation,
            batch.action,
            batch.reward,
            batch.discount,
            batch.next_observation,
        )
        rates = np.array([self._learning_rate(step) for step in steps.tolist()], np.float32)
        periods, starts = np.unique(steps // self._settings.target_every, return_index=True)
        results = []
        for period, start, end in zip(
            periods.tolist(), starts, [*starts[1:], len(steps)], strict=True
        ):
            if period != self._target_period:
                self.graphs["sync"]()
                self._target_period = period
                self.target_syncs += 1
            burst = (column[start * size : end * size] for column in columns)
            results.append(self.graphs["learn"](*burst, rates[start:end]).numpy())
        losses, priorities, norms = np.concatenate(results).swapaxes(0, 1)
        metrics = {
            "loss": float(losses.mean()),
            "td_error": float(priorities.mean()),
            "gradient_norm": float(norms.mean()),
            "learning_rate": float(rates[-1]),
            **self._exploration.metrics(int(steps[-1])),
        }
        return Learned(len(steps), metrics, priorities.ravel())

    def examine(self, observation: Array) -> Mapping[str, float]:
        return {"dead_units": float(self.graphs["examine"](observation))}

    def _q_values(self, observation: tf.Tensor) -> tf.Tensor:
        return self._head.q_values(self._online(observation))

    def _burst(self, batch: Minibatch, rates: tf.Tensor) -> tf.Tensor:
        """One update per learning rate. Returns `[updates, 3, batch]`.

        The three are the losses, the priorities and the gradient's norm.
        """
        minibatches = tf.nest.map_structure(
            lambda rows: tf.reshape(rows, (-1, self._settings.batch_size, *rows.shape[1:])),
            (self._loss.consult(self._target, batch), batch),
        )

        online = functools.partial(self._online, training=True)

        def update(index: tf.Tensor) -> tf.Tensor:
            consulted, minibatch = tf.nest.map_structure(lambda x: x[index], minibatches)
            with tf.GradientTape() as tape:
                losses, priorities = self._loss(online, consulted, minibatch)
                loss = tf.reduce_mean(losses)
            norm = self._optimizer.minimize(tape, loss, rates[index])
            return tf.stack([losses, priorities, tf.fill(tf.shape(losses), norm)])

        return repeat(update, tf.size(rates))

    def _sync(self) -> None:
        for name, weight in self._online.variables.items():
            self._target.variables[name].assign(weight)

    def weights(self) -> Mapping[str, Array]:
        return read_variables(self._online.variables)

    def get_state(self) -> State:
        return read_variables(self.variables) | {
            "target_period": self._target_period,
            "target_syncs": self.target_syncs,
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        write_variables(self.variables, state)
        self._target_period, self.target_syncs = state["target_period"], state["target_syncs"]
        self._rng.bit_generator.state = state["rng"]
