"""Behaviour cloning (Pomerleau 1991): a policy that is fitted to recorded actions."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlfw.agents.graphs import Graph, by_update, pick, repeat, rows_of
from rlfw.agents.inputs import Inputs, check_masks
from rlfw.agents.layers import Features, Layers
from rlfw.agents.learner_state import DeferredMetrics, LearnerState
from rlfw.agents.optimizers import optimizer_of
from rlfw.agents.policy.distributions import Categorical, noise_for, width_of, within_bounds
from rlfw.agents.policy.networks import NetworkBuilder
from rlfw.agents.policy.settings import BCSettings
from rlfw.agents.schedules import learning_rate_of
from rlfw.core.protocols import Policy
from rlfw.core.seeding import generator
from rlfw.core.specs import Continuous, Device, EnvSpec
from rlfw.core.state import State, prefixed
from rlfw.core.types import Array, Batch, Decision, Learned, Observation, Values

_METRICS = ("loss", "gradient_norm")


class _Rows(NamedTuple):
    inputs: Inputs
    action: tf.Tensor


class BC:
    """Its network has the form of PPO's policy, so that PPO can start from it."""

    def __init__(self, settings: BCSettings, env: EnvSpec, seed: int, device: Device) -> None:
        self._settings, self._env = settings, env
        self._learning_rate = learning_rate_of(settings)

        def head(layers: Layers, x: Features) -> Features:
            return layers.dense("actions", x, width_of(env.action))

        builder = NetworkBuilder(settings, env, seed, device)
        self._network = builder.policy(head=head)
        self._optimizer = optimizer_of(settings, self._network.trainable, device)
        self.variables = prefixed("policy", self._network.variables)
        self.variables |= prefixed("optimizer", self._optimizer.variables)
        metrics = DeferredMetrics(_METRICS, device.read_every)
        self._state = LearnerState(seed, self.variables, builder.normalizers, None, metrics)

        self._inputs = inputs = Inputs.signature(env, {})
        rows = _Rows(inputs, rows_of(env.action.array))
        graph = functools.partial(Graph, device=device, xla_wins=self._network.xla_wins)
        self.graphs = {
            "act": graph(self._acted, inputs, tf.TensorSpec([None, width_of(env.action)])),
            "learn": graph(self._burst, rows, tf.TensorSpec([None])),
        }

    def act(self, observation: Observation, step: int) -> Decision:
        return self._decide(observation, None)

    def policy(self, seed: int) -> Policy:
        rng = None if self._settings.eval_greedy else generator(seed, "acting")
        return functools.partial(self._decide, rng=rng)

    def _decide(self, observation: Observation, rng: np.random.Generator | None) -> Decision:
        noise = noise_for(self._env.action, len(observation), rng)
        inputs, rows = self._inputs.arrays_of(observation), self._env.num_envs
        return Decision(self.graphs["act"].by_row(inputs, noise, usual_rows=rows)["action"])

    def _acted(self, inputs: Inputs, noise: tf.Tensor) -> dict[str, tf.Tensor]:
        output, spec = self._network(inputs.observation), self._env.action
        if isinstance(spec, Continuous):
            return {"action": within_bounds(spec, output)}
        choices = Categorical(spec, output, inputs.action_mask)
        action = tf.cast(choices.sample(noise), tf.int64)
        return {"action": action, "probabilities": choices.probabilities()}

    def serve(
        self, observation: Values, action_mask: tf.Tensor | None = None
    ) -> Mapping[str, tf.Tensor]:
        return self._acted(Inputs(observation, action_mask, {}), tf.constant(0.0))

    def learn(self, batch: Batch, steps: Array) -> Learned:
        check_masks(batch, self._env)
        self._state.update_normalizers(batch)
        action = batch.action
        if isinstance(self._env.action, Continuous):
            center, radius = self._env.action.center_and_radius()
            action = (action - center) / np.where(radius > 0, radius, np.float32(1))
        rates = np.array([self._learning_rate(step) for step in steps.tolist()], np.float32)
        rows = _Rows(Inputs(batch.observation, batch.action_mask, {}), action)
        self._state.metrics.add(self.graphs["learn"](rows, rates))
        return Learned(len(steps), self._state.metrics.take() | {"learning_rate": float(rates[-1])})

    def _burst(self, rows: _Rows, rates: tf.Tensor) -> tf.Tensor:
        minibatches = by_update(rows, self._settings.batch_size)

        def update(index: tf.Tensor) -> tf.Tensor:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(self._losses(pick(minibatches, index)))
            return tf.stack([loss, self._optimizer.minimize(tape, loss, rates[index])])

        return repeat(update, tf.size(rates))

    def _losses(self, batch: _Rows) -> tf.Tensor:
        """The squared error of a continuous action, and the cross-entropy of any other."""
        output, spec = self._network(batch.inputs.observation, training=True), self._env.action
        if isinstance(spec, Continuous):
            return tf.reduce_mean(tf.square(output - batch.action), axis=1)
        return -Categorical(spec, output, batch.inputs.action_mask).log_prob(batch.action)

    def weights(self) -> Mapping[str, Array]:
        return self._state.with_normalizers(self._network.weights)

    def start_from(self, state: State) -> list[str]:
        return self._state.start_from(self._network, "policy", state)

    def get_state(self) -> State:
        return self._state.get_state()

    def set_state(self, state: State) -> None:
        self._state.set_state(state)
