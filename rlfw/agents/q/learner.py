"""The one Q-learner. A variant of DQN is a loss, a head and an exploration rule given to it."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from rlfw.agents.drawing import draw
from rlfw.agents.graphs import Graph, read_variables, repeat, write_variables
from rlfw.agents.networks import Network
from rlfw.agents.normalizers import ObservationNormalizer, ValueNormalizer
from rlfw.agents.optimizers import LOSS_SCALE, Adam, CenteredRMSProp
from rlfw.agents.q.components import Errors, Head, Minibatch, QNetwork
from rlfw.agents.q.plugged import Components
from rlfw.agents.q.settings import QSettings, ReplaySettings
from rlfw.agents.schedules import Linear
from rlfw.core.protocols import Policy
from rlfw.core.seeding import generator
from rlfw.core.specs import Device, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Batch, Decision, Learned, Observation

Epochs = Callable[
    [Batch, Array, Callable[[Array], Array], np.random.Generator], Iterable[tuple[Batch, Array]]
]
"""Turns what the buffer gave into batches of whole minibatches, each with its updates' steps.

It also takes that batch's steps, a function from observations to Q-values, and a generator.
"""

_METRICS = ("loss", "td_error", "gradient_norm")


class QLearner:
    """A network that is trained in bursts of updates, which are each one call.

    With replay it has a target network. Without, the online network stands in for that.
    """

    def __init__(
        self,
        settings: QSettings,
        env: EnvSpec,
        seed: int,
        device: Device,
        *,
        head: Head,
        loss: Callable[..., Errors],
        components: Components | None = None,
        epochs: Epochs = lambda batch, steps, *_: [(batch, steps)],
        values: ValueNormalizer | None = None,
    ) -> None:
        """A plugin's loss replaces `loss`. `values` maps the head's output to the env's units."""
        self._settings, self._head, self._epochs = settings, head, epochs
        components = components or Components(settings, {})
        self._loss, self._exploration = components.loss(loss), components.exploration()
        self.replaced_fields = functools.partial(components.replaced_fields, env.num_actions)
        self._observation_dtype = env.observation_array.dtype
        self._seed, self._rng = seed, generator(seed, "acting")
        self._metrics = _DeferredMetrics(device.read_every)
        self._target_every = settings.target_every if isinstance(settings, ReplaySettings) else 0
        self._target_period = 0
        self.target_syncs = 0

        self._values, observations = values, None
        if settings.normalize_observations and not env.frames:
            observations = ObservationNormalizer(env.observation_array.shape, device)
        normalizers = {"normalizer/observations": observations, "normalizer/values": values}
        self._normalizers = {name: one for name, one in normalizers.items() if one}

        rate = settings.learning_rate
        self._learning_rate = Linear(rate, rate * settings.decay_to, settings.decay_steps)
        optimizer = {"adam": Adam, "rmsprop": CenteredRMSProp}[settings.optimizer]
        network = functools.partial(
            Network,
            env,
            device,
            kind=components.get("network") or settings.network,
            hidden_units=settings.hidden_units,
            layer_norm=settings.layer_norm,
            convolution_norm=settings.convolution_norm,
            motion_gain=settings.motion_gain,
            noise_scale=settings.noise_scale * settings.noisy,
            precision=device.precision,
            normalize=observations,
            head=head.build,
            seed=seed,
        )
        with tf.device(device.name):
            self._online = network()
            self._target = network() if self._target_every else self._online
        self._optimizer = optimizer(
            self._online.variables,
            device,
            settings.optimizer_epsilon,
            settings.max_gradient_norm,
            scales_loss=device.precision == "mixed_float16",
        )
        self.variables = {
            **prefixed("online", self._online.variables),
            **prefixed("target", self._target.variables if self._target_every else {}),
            **prefixed("optimizer", self._optimizer.variables),
        }

        observation = tf.TensorSpec(
            (None, *env.observation_array.shape), env.observation_array.dtype
        )
        action, number = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None])
        noise = tf.TensorSpec([None, self._online.noise_size])
        batch = Minibatch(observation, action, number, number, observation)
        # On a CPU, XLA wins on small dense networks and loses on convolutions.
        graph = functools.partial(Graph, device=device, xla_wins=not self._online.has_convolutions)
        self.graphs = {
            "act": graph(self._q_values, observation, noise),
            "learn": graph(self._burst, batch, number, number, noise),
            "examine": Graph(self._online.dead_share, observation, device=device),
            **({"sync": graph(self._sync)} if self._target_every else {}),
        }

    def act(self, observation: Observation, step: int) -> Decision:
        noise = None
        if self._settings.noisy:  # Seeded by its period, so a resume needs no saved noise.
            rng = generator(self._seed, "noise", step // self._settings.noise_every)
            noise = self._noise(len(observation), rng)
        q = self.q_values(observation.values, noise)
        return draw(self._exploration.probabilities(q, step), self._rng, scores=q)

    def policy(self, seed: int) -> Policy:
        rng = generator(seed, "acting")

        def decide(observation: Observation) -> Decision:
            q = self.q_values(observation.values)
            return draw(self._exploration.probabilities(q, None), rng, scores=q)

        return decide

    def q_values(self, observation: Array, noise: Array | None = None) -> Array:
        """The action values, `[rows, actions]`, in the env's units."""
        if noise is None:
            noise = np.zeros((1, self._online.noise_size), np.float32)
        q: Array = self.graphs["act"](
            np.asarray(observation, self._observation_dtype), noise
        ).numpy()
        return q

    def serve(self, observation: tf.Tensor) -> Mapping[str, tf.Tensor]:
        q = self._q_values(observation, None)
        greedy = tf.argmax(q, axis=1)
        return {"action": greedy, "probabilities": self._exploration.served(q), "q_values": q}

    def _noise(self, rows: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((rows, self._online.noise_size), np.float32)

    def learn(self, batch: Batch, steps: Array) -> Learned:
        for normalizer in self._normalizers.values():
            normalizer.update(batch)
        epochs = self._epochs(batch, steps, self.q_values, self._rng)
        priorities = [burst for epoch in epochs for burst in self._bursts(*epoch)]
        step = int(steps[-1])
        metrics = {"learning_rate": self._learning_rate(step), **self._exploration.metrics(step)}
        return Learned(
            sum(map(len, priorities)),
            self._metrics.take() | metrics,
            tf.concat(priorities, axis=0) if len(priorities) > 1 else priorities[0],
        )

    def _bursts(self, batch: Batch, steps: Array) -> Iterator[tf.Tensor]:
        """Makes the updates, and yields each burst's priorities.

        The target is synced before the first update at or past each multiple of `target_every`.
        """
        size = self._settings.batch_size
        if len(batch) != len(steps) * size:
            raise ValueError(
                f"{len(steps)} updates need {len(steps) * size} rows, not {len(batch)}."
            )
        weight = np.ones(len(batch), np.float32) if batch.weight is None else batch.weight
        columns = batch.observation, batch.action, batch.reward, batch.discount
        rates = np.array([self._learning_rate(step) for step in steps.tolist()], np.float32)
        due = steps // self._target_every if self._target_every else 0 * steps
        periods, starts = np.unique(due, return_index=True)
        for period, start, end in zip(
            periods.tolist(), starts, [*starts[1:], len(steps)], strict=True
        ):
            if period != self._target_period:
                self.graphs["sync"]()
                self._target_period = period
                self.target_syncs += 1
            rows = (
                x[start * size : end * size] for x in (*columns, batch.next_observation, weight)
            )
            noise = self._noise(2 * (end - start), self._rng)
            metrics, priorities = self.graphs["learn"](*rows, rates[start:end], noise)
            self._metrics.add(metrics)
            yield priorities

    def examine(self, observation: Array) -> Mapping[str, float]:
        return {"dead_units": float(self.graphs["examine"](observation))}

    def _q_values(self, observation: tf.Tensor, noise: tf.Tensor | None) -> tf.Tensor:
        q = self._head.q_values(self._online(observation, noise))
        return self._values.values(q) if self._values else q

    def _burst(
        self, batch: Minibatch, weights: tf.Tensor, rates: tf.Tensor, noise: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Makes one update per learning rate, each with a row of noise for either network.

        Returns each update's metrics, `[updates, 3]`, and the priorities, `[updates, batch]`.
        """
        size, unit = self._settings.batch_size, 1.0
        if self._values:
            rewards = self._values.rewards(batch.reward_t, batch.discount_t)
            batch, unit = batch._replace(reward_t=rewards), self._values.factor

        def by_update(rows: tf.Tensor) -> tf.Tensor:
            return tf.reshape(rows, (-1, size, *rows.shape[1:]))

        minibatches = tf.nest.map_structure(by_update, (batch, weights))
        # The target network is fixed through a burst, so one large pass serves all its updates.
        # TensorFlow drops a pass that the loss does not ask for.
        target_noise = tf.repeat(noise[1::2], size, axis=0)
        target_outputs = {
            name: by_update(self._target(getattr(batch, name), noise=target_noise))
            for name in (("observation_tm1", "observation_t") if self._target_every else ())
        }

        def update(index: tf.Tensor) -> tf.Tensor:
            minibatch, weight = tf.nest.map_structure(lambda x: x[index], minibatches)
            online = functools.partial(self._online, noise=noise[2 * index][None], training=True)

            def target(observation: tf.Tensor) -> tf.Tensor:
                for name, outputs in target_outputs.items():
                    if observation is getattr(minibatch, name):
                        return outputs[index]
                return tf.stop_gradient(self._target(observation, noise=noise[2 * index + 1][None]))

            with tf.GradientTape() as tape:
                losses, errors, priorities = self._loss(
                    QNetwork(online, self._head), QNetwork(target, self._head), minibatch
                )
                loss = tf.reduce_mean(losses * weight) / tf.reduce_max(weight)
            norm = self._optimizer.minimize(tape, loss, rates[index])
            metrics = tf.stack([loss, unit * tf.reduce_mean(tf.abs(errors)), norm])
            return tf.concat([metrics, tf.abs(errors if priorities is None else priorities)], 0)

        results = repeat(update, tf.size(rates))
        return results[:, :3], results[:, 3:]

    def _sync(self) -> None:
        for name, weight in self._online.variables.items():
            self._target.variables[name].assign(weight)

    def weights(self) -> Mapping[str, Array]:
        scales = {name: normalizer.variable for name, normalizer in self._normalizers.items()}
        return read_variables(self._online.variables | scales)

    def get_state(self) -> State:
        state = {
            **read_variables(self.variables),
            **self._metrics.get_state(),
            "target_period": self._target_period,
            "target_syncs": self.target_syncs,
            "rng": self._rng.bit_generator.state,
        }
        for name, normalizer in self._normalizers.items():
            state |= prefixed(name, normalizer.get_state())
        return state

    def set_state(self, state: State) -> None:
        # A resume may be the first to use float16.
        first_scale = np.array(LOSS_SCALE, np.float32)
        write_variables(self.variables, {"optimizer/loss_scale": first_scale, **state})
        self._metrics.set_state(state)
        for name, normalizer in self._normalizers.items():
            normalizer.set_state(section(name, state))
        self._target_period, self.target_syncs = state["target_period"], state["target_syncs"]
        self._rng.bit_generator.state = state["rng"]


class _DeferredMetrics:
    """Keeps the metrics of updates on their device, and reads them in bulk."""

    def __init__(self, read_every: int) -> None:
        self._read_every = read_every
        self._unread: list[tf.Tensor] = []

    def add(self, metrics: tf.Tensor) -> None:
        self._unread.append(metrics)

    def take(self) -> dict[str, float]:
        """The means since the last read; empty until there are enough updates for another."""
        if sum(map(len, self._unread)) < self._read_every:
            return {}
        unread, self._unread = self._unread, []
        metrics = tf.concat(unread, axis=0) if len(unread) > 1 else unread[0]
        return dict(zip(_METRICS, metrics.numpy().mean(axis=0).tolist(), strict=True))

    def get_state(self) -> State:
        return {"unread": np.concatenate(self._unread)} if self._unread else {}

    def set_state(self, state: State) -> None:
        self._unread = [tf.constant(state["unread"])] if "unread" in state else []
