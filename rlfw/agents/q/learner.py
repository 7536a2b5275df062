"""The one Q-learner. A variant of DQN is a loss, a head and an exploration rule given to it."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlfw.agents.drawing import draw
from rlfw.agents.graphs import Graph, by_update, map_tensors, pick, repeat
from rlfw.agents.inputs import MASKED, Inputs, check_masks, masked, stored_memories
from rlfw.agents.learner_state import DeferredMetrics, LearnerState
from rlfw.agents.networks import Memory, network_of
from rlfw.agents.normalizers import ValueNormalizer, vector_normalizers
from rlfw.agents.optimizers import optimizer_of
from rlfw.agents.q.augmentation import augmented
from rlfw.agents.q.components import Errors, Head, Minibatch, QNetwork
from rlfw.agents.q.plugged import Components
from rlfw.agents.q.settings import QSettings, ReplaySettings
from rlfw.agents.schedules import learning_rate_of
from rlfw.agents.settings import MemorySettings
from rlfw.core.errors import TrainingError, UsageError
from rlfw.core.protocols import Policy
from rlfw.core.seeding import generator
from rlfw.core.specs import Device, EnvSpec
from rlfw.core.state import State, prefixed
from rlfw.core.types import Array, Batch, Decision, Learned, Observation, Values

Epochs = Callable[
    [Batch, Array, Callable[[Observation], Array], np.random.Generator],
    Iterable[tuple[Batch, Array]],
]
"""Turns what the buffer gave into batches of whole minibatches, each with its updates' steps.

It also takes that batch's steps, a function from observations to Q-values, and a generator.
"""

_Upload = tuple[int, Callable[[], list[tf.Tensor]]]
"""A period of the target network, and the call that makes the updates which fall in it."""

_METRICS = ("loss", "td_error", "gradient_norm")
_LEAST_LEAK = 1e-6  # The smallest share of a masked value in a target that is noticed.


class _Rows(NamedTuple):
    """What updates learn from. What an env or a network has no use for is None."""

    batch: Minibatch
    weight: tf.Tensor
    mask_tm1: tf.Tensor | None
    mask_t: tf.Tensor | None
    memory: tf.Tensor | None
    first: tf.Tensor | None

    def masked(self, observation: Values, values: tf.Tensor) -> tf.Tensor:
        if self.mask_t is None:
            return values
        if observation is self.batch.observation_tm1:
            return masked(values, self.mask_tm1)
        if observation is self.batch.observation_t:
            return masked(values, self.mask_t)
        raise UsageError(
            "This env masks actions, so a loss can only give its networks batch.observation_tm1 "
            "and batch.observation_t, whose masks are known."
        )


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
        self._augmentation = components.augmentation()
        self.replaced_fields = functools.partial(components.replaced_fields, env.num_actions)
        self._env, self._seed = env, seed
        self._target_every = settings.target_every if isinstance(settings, ReplaySettings) else 0
        self._target_period = 0
        self._on_gpu = device.is_gpu
        self._uploaded: tuple[Batch, list[_Upload]] | None = None
        self.target_syncs = 0

        self._values, observations = values, vector_normalizers(settings, env, device)
        self._learning_rate = learning_rate_of(settings)
        network = functools.partial(
            network_of,
            settings,
            env,
            device,
            seed,
            kind=components.get("network") or settings.network,
            noise_scale=settings.noise_scale * settings.noisy,
            normalize=observations,
            head=head.build,
        )
        self._online = network()
        self._target = network() if self._target_every else self._online
        self.memory_units = self._online.memory_units
        self._optimizer = optimizer_of(settings, self._online.trainable, device, settings.optimizer)
        self.variables = {
            **prefixed("online", self._online.variables),
            **prefixed("target", self._target.variables if self._target_every else {}),
            **prefixed("optimizer", self._optimizer.variables),
        }
        metrics = DeferredMetrics(_METRICS, device.read_every)
        self._state = LearnerState(seed, self.variables, observations, values, metrics)

        self._inputs = inputs = Inputs.signature(env, {"memory": self.memory_units})
        observation, mask, memories = inputs
        action, number = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None])
        noise = tf.TensorSpec([None, self._online.noise_size])
        batch = Minibatch(observation, action, number, number, observation)
        first = tf.TensorSpec([None], tf.bool) if memories else None
        rows = _Rows(batch, number, mask, mask, memories.get("memory"), first)
        graph = functools.partial(Graph, device=device, xla_wins=self._online.xla_wins)
        self.graphs = {
            "act": graph(self._outputs, inputs, noise),
            "learn": graph(self._burst, rows, number, noise),
            "examine": Graph(self._online.dead_share, observation, device=device, shapes_vary=True),
            **({"sync": graph(self._sync)} if self._target_every else {}),
        }

    def act(self, observation: Observation, step: int) -> Decision:
        noise = None
        if self._settings.noisy:  # Seeded by its period, so a resume needs no saved noise.
            rng = generator(self._seed, "noise", step // self._settings.noise_every)
            noise = self._noise(len(observation), rng)
        return self._decide(observation, step, self._state.rng, noise)

    def policy(self, seed: int) -> Policy:
        return functools.partial(self._decide, step=None, rng=generator(seed, "acting"))

    def _decide(
        self,
        observation: Observation,
        step: int | None,
        rng: np.random.Generator,
        noise: Array | None = None,
    ) -> Decision:
        inputs = self._inputs.arrays_of(observation)
        q, memories = self._forward(inputs, noise)
        decision = draw(self._exploration.probabilities(q, step, inputs.action_mask), rng, scores=q)
        if not memories:
            return decision
        extras = stored_memories(inputs.memories, memories)
        return dataclasses.replace(decision, extras=extras, policy_state=memories)

    def q_values(self, observation: Observation) -> Array:
        """The action values, `[rows, actions]`, in the env's units."""
        return self._forward(self._inputs.arrays_of(observation))[0]

    def _forward(
        self, inputs: Inputs, noise: Array | None = None
    ) -> tuple[Array, dict[str, Array]]:
        if noise is None:
            rows = len(tf.nest.flatten(inputs.observation)[0])
            noise = np.zeros((rows, self._online.noise_size), np.float32)
        outputs = self.graphs["act"].by_row(inputs, noise, usual_rows=self._env.num_envs)
        return outputs.pop("q_values"), outputs

    def serve(
        self,
        observation: Values,
        action_mask: tf.Tensor | None = None,
        memory: tf.Tensor | None = None,
    ) -> Mapping[str, tf.Tensor]:
        memories = {} if memory is None else {"memory": memory}
        outputs = self._outputs(Inputs(observation, action_mask, memories), None)
        probabilities = self._exploration.served(q := outputs["q_values"], action_mask)
        return {"action": tf.argmax(q, axis=1), "probabilities": probabilities, **outputs}

    def _noise(self, rows: int, rng: np.random.Generator) -> Array:
        return rng.standard_normal((rows, self._online.noise_size), np.float32)

    def upload_ahead(self, batch: Batch, steps: Array) -> None:
        """Sends a GPU what the next `learn` will be given. It is safe to `act` meanwhile."""
        # An upload's noise comes from the generator that acting draws from.
        if self._on_gpu and not self._settings.noisy:
            check_masks(batch, self._env)
            self._uploaded = batch, list(self._uploads(batch, steps))

    def learn(self, batch: Batch, steps: Array) -> Learned:
        check_masks(batch, self._env)
        self._state.update_normalizers(batch)
        epochs = self._epochs(batch, steps, self.q_values, self._state.rng)
        priorities = [burst for epoch in epochs for burst in self._bursts(*epoch)]
        step = int(steps[-1])
        metrics = {"learning_rate": self._learning_rate(step), **self._exploration.metrics(step)}
        return Learned(
            sum(map(len, priorities)),
            self._state.metrics.take() | metrics,
            tf.concat(priorities, axis=0) if len(priorities) > 1 else priorities[0],
        )

    def _bursts(self, batch: Batch, steps: Array) -> Iterator[tf.Tensor]:
        """Makes the updates, and yields each burst's priorities.

        The target is synced before the first update at or past each multiple of `target_every`.
        """
        ahead, self._uploaded = self._uploaded, None
        uploads = ahead[1] if ahead and ahead[0] is batch else self._uploads(batch, steps)
        for period, burst in uploads:
            if period != self._target_period:
                self.graphs["sync"]()
                self._target_period = period
                self.target_syncs += 1
            metrics, priorities = burst()
            self._state.metrics.add(metrics)
            if self._env.masked and np.greater(priorities, -MASKED * _LEAST_LEAK).any():
                raise TrainingError(
                    "A TD error is as large as the value that marks a masked action. A loss that "
                    "sums or averages over actions must weight them by online.allowed(observation)."
                )
            yield priorities

    def _uploads(self, batch: Batch, steps: Array) -> Iterator[_Upload]:
        size = self._settings.batch_size
        if len(batch) != len(steps) * size:
            raise ValueError(
                f"{len(steps)} updates need {len(steps) * size} rows, not {len(batch)}."
            )
        if self._augmentation:  # With a generator of its own, since acting may be under way.
            rng = generator(self._seed, "augmentation", int(steps[0]), batch.action.tobytes().hex())
            batch = augmented(batch, self._env, self._augmentation, rng)
        rows = _Rows(
            Minibatch(
                batch.observation,
                batch.action,
                batch.reward,
                batch.discount,
                batch.next_observation,
            ),
            np.ones(len(batch), np.float32) if batch.weight is None else batch.weight,
            batch.action_mask,
            batch.next_action_mask,
            batch.extras.get("memory"),
            batch.first if self.memory_units else None,
        )
        rates = np.array([self._learning_rate(step) for step in steps.tolist()], np.float32)
        due = steps // self._target_every if self._target_every else 0 * steps
        periods, starts = np.unique(due, return_index=True)
        for period, start, end in zip(
            periods.tolist(), starts, [*starts[1:], len(steps)], strict=True
        ):
            part = map_tensors(operator.itemgetter(slice(start * size, end * size)), rows)
            noise = self._noise(2 * (end - start), self._state.rng)
            yield period, self.graphs["learn"].upload(part, rates[start:end], noise)

    def examine(self, observation: Values) -> Mapping[str, float]:
        return {"dead_units": float(self.graphs["examine"](observation))}

    def _outputs(self, inputs: Inputs, noise: tf.Tensor | None) -> dict[str, tf.Tensor]:
        """Returns `q_values`, and a recurrent network's next `memory`."""
        output, memory = self._online.with_state(
            inputs.observation, noise, memory=inputs.memory("memory")
        )
        q = self._head.q_values(output)
        q = masked(self._values.values(q) if self._values else q, inputs.action_mask)
        return {"q_values": q} if memory is None else {"q_values": q, "memory": memory}

    def _burst(
        self, rows: _Rows, rates: tf.Tensor, noise: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Makes one update per learning rate, each with a row of noise for either network.

        Returns each update's metrics, `[updates, names]`, and the priorities, `[updates, batch]`.
        """
        batch, size, unit = rows.batch, self._settings.batch_size, 1.0
        if self._values:
            rewards = self._values.rewards(batch.reward_t, batch.discount_t)
            batch, unit = batch._replace(reward_t=rewards), self._values.factor

        minibatches = by_update(rows._replace(batch=batch), size)
        # The target network is fixed through a burst, so one large pass serves all its updates.
        # TensorFlow drops a pass that the loss does not ask for.
        target_noise = tf.repeat(noise[1::2], size, axis=0)
        target_outputs = {
            name: by_update(self._target(getattr(batch, name), noise=target_noise), size)
            for name in (("observation_tm1", "observation_t") if self._target_every else ())
        }

        def update(index: tf.Tensor) -> tf.Tensor:
            own = pick(minibatches, index)
            minibatch, weight, memory = own.batch, own.weight, None
            if self.memory_units:
                assert isinstance(self._settings, MemorySettings)
                memory = Memory.of_sequences(own.memory, own.first, self._settings.sequence_length)

            def online(observation: Values) -> tf.Tensor:
                # The next observation only chooses an action: without dropout, as acting does.
                training = observation is not minibatch.observation_t
                return self._online(observation, noise[2 * index][None], training, memory=memory)

            def target(observation: Values) -> tf.Tensor:
                for name, outputs in target_outputs.items():
                    if observation is getattr(minibatch, name):
                        return outputs[index]
                output = self._target(observation, noise[2 * index + 1][None], memory=memory)
                return tf.stop_gradient(output)

            with tf.GradientTape() as tape:
                losses, errors, priorities, logged = self._loss(
                    QNetwork(online, self._head, own.masked),
                    QNetwork(target, self._head, own.masked),
                    minibatch,
                )
                loss = tf.reduce_mean(losses * weight) / tf.reduce_max(weight)
            norm = self._optimizer.minimize(tape, loss, rates[index])
            self._state.metrics.names = [*_METRICS, *(f"loss/{name}" for name in logged)]
            means = (tf.reduce_mean(tf.cast(one, tf.float32)) for one in logged.values())
            metrics = tf.stack([loss, unit * tf.reduce_mean(tf.abs(errors)), norm, *means])
            return tf.concat([metrics, tf.abs(errors if priorities is None else priorities)], 0)

        results = repeat(update, tf.size(rates))
        return results[:, :-size], results[:, -size:]

    def _sync(self) -> None:
        for name, weight in self._online.weights.items():
            self._target.weights[name].assign(weight)

    def weights(self) -> Mapping[str, Array]:
        return self._state.with_normalizers(self._online.weights)

    def start_from(self, state: State) -> list[str]:
        afresh = self._state.start_from(self._online, "online", state)
        self._sync()
        return afresh

    def get_state(self) -> State:
        target = {"target_period": self._target_period, "target_syncs": self.target_syncs}
        return self._state.get_state() | target

    def set_state(self, state: State) -> None:
        self._state.set_state(state)
        self._target_period, self.target_syncs = state["target_period"], state["target_syncs"]
