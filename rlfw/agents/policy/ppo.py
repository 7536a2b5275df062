"""Proximal policy optimisation (Schulman et al. 2017). Each epoch is one call to a graph."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rlfw.agents.graphs import Graph, by_update, map_tensors, pick, repeat, rows_of
from rlfw.agents.inputs import Inputs, check_masks, next_observation_of, stored_memories
from rlfw.agents.layers import Features, Layers
from rlfw.agents.learner_state import DeferredMetrics, LearnerState
from rlfw.agents.networks import Memory, Network
from rlfw.agents.normalizers import ReturnScale
from rlfw.agents.optimizers import optimizer_of
from rlfw.agents.policy import losses
from rlfw.agents.policy.distributions import (
    Categorical,
    Distribution,
    Gaussian,
    noise_for,
    width_of,
    within_bounds,
)
from rlfw.agents.policy.networks import NetworkBuilder
from rlfw.agents.policy.settings import PPOSettings
from rlfw.agents.rollouts import episode_ends, lambda_returns, shuffled_rows
from rlfw.agents.schedules import learning_rate_of
from rlfw.core.protocols import Policy
from rlfw.core.seeding import generator
from rlfw.core.specs import Continuous, Device, Discrete, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Batch, Decision, Learned, Observation, Values

_METRICS = ("kl", "clip_fraction", "entropy", "policy_loss", "value_loss", "loss", "gradient_norm")
_LOG_STD = "policy/log_std"
_POLICY_GAIN = 0.01  # So that the first policy hardly depends on the observation.


class _Rows(NamedTuple):
    """What updates learn from. Advantages and returns are in the value network's units."""

    inputs: Inputs
    first: tf.Tensor | None
    sample: tf.Tensor
    log_prob: tf.Tensor
    advantage: tf.Tensor
    returns: tf.Tensor


class _Outputs(NamedTuple):
    distribution: Distribution
    value: tf.Tensor
    memories: dict[str, tf.Tensor]


class PPO:
    def __init__(self, settings: PPOSettings, env: EnvSpec, seed: int, device: Device) -> None:
        self._settings, self._env = settings, env
        self._learning_rate = learning_rate_of(settings)
        self._scale = None
        if settings.normalize_rewards:
            self._scale = ReturnScale(env.num_envs, settings.discount, device)

        width, shared = width_of(env.action), settings.shares_network(env.traits)

        def value_head(layers: Layers, x: Features) -> Features:
            return layers.dense("value", x, 1, gain=1)

        def policy_head(layers: Layers, x: Features) -> Features:
            actions = layers.dense("actions", x, width, gain=_POLICY_GAIN)
            return (actions, value_head(layers, x)) if shared else actions

        builder = NetworkBuilder(settings, env, seed, device, orthogonal=True)
        self._actor = builder.policy(head=policy_head)
        self._critic = None if shared else builder.value("value", head=value_head)
        self.memory_units = self._actor.memory_units
        self._log_std: dict[str, tf.Variable] = {}
        if isinstance(env.action, Continuous):
            with tf.device(device.name):
                log_std = tf.Variable(tf.fill([width], math.log(settings.initial_std)))
            self._log_std = {_LOG_STD: log_std}
        self._optimizer = optimizer_of(settings, self._gathered(lambda net: net.trainable), device)
        self.variables = self._gathered(lambda net: net.variables)
        self.variables |= prefixed("optimizer", self._optimizer.variables)
        metrics = DeferredMetrics(_METRICS, read_every=1)
        self._state = LearnerState(seed, self.variables, builder.normalizers, self._scale, metrics)

        memories = dict.fromkeys(["memory", *["value_memory"] * (not shared)], self.memory_units)
        self._inputs = inputs = Inputs.signature(env, memories)
        number = tf.TensorSpec([None])
        first = tf.TensorSpec([None], tf.bool) if settings.recurrent else None
        rows = _Rows(inputs, first, rows_of(env.action.array), number, number, number)
        scalars = tf.TensorSpec([]), tf.TensorSpec([], tf.bool)
        xla_wins = self._actor.xla_wins and (self._critic or self._actor).xla_wins
        graph = functools.partial(Graph, device=device, xla_wins=xla_wins)
        self.graphs = {
            "act": graph(self._acted, inputs, tf.TensorSpec([None, width])),
            "learn": graph(self._epoch, rows, number, *scalars),
        }

    def _gathered(self, kind: Callable[[Network], State]) -> dict[str, tf.Variable]:
        """One kind of variable from both networks, and a Gaussian policy's deviation."""
        of_critic = prefixed("value", kind(self._critic)) if self._critic else {}
        return prefixed("policy", kind(self._actor)) | of_critic | self._log_std

    def act(self, observation: Observation, step: int) -> Decision:
        return self._decide(observation, self._state.rng)

    def policy(self, seed: int) -> Policy:
        rng = None if self._settings.eval_greedy else generator(seed, "acting")
        return functools.partial(self._decide, rng=rng)

    def _decide(self, observation: Observation, rng: np.random.Generator | None) -> Decision:
        """Draws actions, or without `rng` takes the most likely ones."""
        inputs = self._inputs.arrays_of(observation)
        noise = noise_for(self._env.action, len(observation), rng)
        outputs = self.graphs["act"].by_row(inputs, noise, usual_rows=self._env.num_envs)
        memories = {name: outputs.pop(name) for name in inputs.memories}
        action = outputs.pop("action", outputs["sample"])
        probabilities, propensity = outputs.pop("probabilities", None), None
        if probabilities is not None:
            if rng is None:
                probabilities = np.eye(probabilities.shape[1], dtype=np.float32)[action]
            propensity = probabilities[np.arange(len(action)), action]
        extras = outputs | stored_memories(inputs.memories, memories)
        return Decision(action, propensity, probabilities, extras=extras, policy_state=memories)

    def _acted(self, inputs: Inputs, noise: tf.Tensor) -> dict[str, tf.Tensor]:
        distribution, value, memories = self._outputs(inputs)
        sample = distribution.sample(noise)
        outputs = memories | {
            "sample": sample,
            "log_prob": distribution.log_prob(sample),
            "value": self._scale.values(value) if self._scale else value,
        }
        if isinstance(self._env.action, Continuous):
            outputs["action"] = within_bounds(self._env.action, sample)
        elif isinstance(self._env.action, Discrete):
            assert isinstance(distribution, Categorical)
            outputs["probabilities"] = distribution.probabilities()
        return outputs

    def serve(
        self,
        observation: Values,
        action_mask: tf.Tensor | None = None,
        memory: tf.Tensor | None = None,
    ) -> Mapping[str, tf.Tensor]:
        inputs = Inputs(observation, action_mask, {} if memory is None else {"memory": memory})
        distribution, _, memories = self._outputs(inputs)
        outputs = {"memory": memories["memory"]} if memories else {}
        likeliest = distribution.sample(tf.constant(0.0))
        if isinstance(self._env.action, Continuous):
            return outputs | {"action": within_bounds(self._env.action, likeliest)}
        assert isinstance(distribution, Categorical)
        action = tf.cast(likeliest, tf.int64)
        return outputs | {"action": action, "probabilities": distribution.probabilities()}

    def _outputs(
        self, inputs: Inputs, first: tf.Tensor | None = None, training: bool = False
    ) -> _Outputs:
        """Applies both networks: to one step, or with `first` to a minibatch of sequences."""
        results: list[tf.Tensor] = []
        memories: dict[str, tf.Tensor] = {}
        for name, network in (("memory", self._actor), ("value_memory", self._critic)):
            if network:
                memory = inputs.memory(name)
                if memory and first is not None:
                    length = self._settings.sequence_length
                    memory = Memory.of_sequences(memory.state, first, length)
                output, state = network.with_state(
                    inputs.observation, None, training, memory=memory
                )
                results += tf.nest.flatten(output)
                memories |= {} if state is None else {name: state}
        (actions, value), spec = results, self._env.action
        if isinstance(spec, Continuous):
            return _Outputs(Gaussian(actions, self._log_std[_LOG_STD]), value[:, 0], memories)
        return _Outputs(Categorical(spec, actions, inputs.action_mask), value[:, 0], memories)

    def learn(self, batch: Batch, steps: Array) -> Learned:
        """Makes `epochs` passes over one rollout."""
        settings, extras = self._settings, batch.extras
        check_masks(batch, self._env)
        returns = self._returns(batch)
        advantage = returns - extras["value"]
        # The stored log-probabilities stay true of the policy that acted, whatever this changes.
        self._state.update_normalizers(batch)
        unit = self._scale.factor.numpy() if self._scale else np.float32(1)
        memories = {name: extras[name] for name in self._inputs.memories}
        rollout = _Rows(
            Inputs(batch.observation, batch.action_mask, memories),
            batch.first if memories else None,
            extras["sample"],
            extras["log_prob"],
            advantage / unit,
            returns / unit,
        )

        rate, updates = self._learning_rate(int(steps[-1])), 0
        # Without a reward, advantages may be only the value network's noise. Standardising would
        # make that a full-sized signal, and lead the policy away from exploring.
        standardize = np.array(settings.normalize_advantages and batch.reward.any())
        shape = self._env.num_envs, settings.steps_in_sequence, settings.batch_size
        for _ in range(settings.epochs):
            rows, weight = shuffled_rows(len(batch), *shape, self._state.rng)
            epoch = map_tensors(functools.partial(np.take, indices=rows, axis=0), rollout)
            metrics = self.graphs["learn"](epoch, weight, np.array(rate, np.float32), standardize)
            self._state.metrics.add(metrics)
            updates += len(metrics)
            if settings.target_kl and np.mean(metrics[:, 0]) > settings.target_kl:
                break

        summary = {"learning_rate": rate, "value": float(extras["value"].mean())}
        if (variance := returns.var(dtype=float)) > 0:
            summary["explained_variance"] = float(1 - advantage.var(dtype=float) / variance)
        return Learned(updates, self._state.metrics.take() | summary)

    def _returns(self, batch: Batch) -> Array:
        """The rollout's lambda returns, in the env's units.

        A row's next value is the one that was stored a step later. Where the rollout or a time
        limit cut the episode off, it is that of the true next observation.
        """
        num_envs = self._env.num_envs
        rollout = batch.time_major(num_envs)
        ended = episode_ends(rollout)
        ended[-1] = True
        value_t = np.roll(batch.extras["value"], -num_envs)
        cut = np.flatnonzero(ended & ~rollout.terminated)
        for start in range(0, len(cut), num_envs):
            # As many rows as in acting, since XLA compiles again for each new shape.
            rows = np.resize(cut[start : start + num_envs], num_envs)
            reached = next_observation_of(batch.take(rows))
            value_t[rows] = self._decide(reached, None).extras["value"]
        value_t, decay = value_t.reshape(ended.shape), self._settings.trace_decay
        return lambda_returns(rollout.reward, rollout.discount, value_t, ended, decay).ravel()

    def _epoch(
        self, rows: _Rows, weights: tf.Tensor, rate: tf.Tensor, standardize: tf.Tensor
    ) -> tf.Tensor:
        """Makes one update for each minibatch, and returns `[updates, metrics]`."""
        settings = self._settings
        minibatches = by_update((rows, weights), settings.batch_size)

        def update(index: tf.Tensor) -> tf.Tensor:
            batch, weight = pick(minibatches, index)
            advantage = batch.advantage
            if settings.batch_size > 1:
                advantage = tf.where(standardize, losses.standardized(advantage, weight), advantage)
            with tf.GradientTape() as tape:
                distribution, value, _ = self._outputs(batch.inputs, batch.first, training=True)
                # A row that only fills a sequence has another row's memory, so any ratio at all.
                log_ratio = weight * (distribution.log_prob(batch.sample) - batch.log_prob)
                policy_loss = losses.clipped_surrogate(log_ratio, advantage, settings.clip)
                value_loss, entropy = tf.square(batch.returns - value), distribution.entropy()
                total = (
                    policy_loss
                    + settings.value_weight * value_loss
                    - settings.entropy_weight * entropy
                )
                loss = tf.reduce_mean(weight * total)
            norm = self._optimizer.minimize(tape, loss, rate)
            clipped = tf.cast(tf.abs(tf.math.expm1(log_ratio)) > settings.clip, tf.float32)
            each = [losses.approximate_kl(log_ratio), clipped, entropy, policy_loss, value_loss]
            means = tf.reduce_sum(tf.stack([*each, total]) * weight, 1) / tf.reduce_sum(weight)
            return tf.concat([means, [norm]], axis=0)

        return repeat(update, tf.size(weights) // settings.batch_size)

    def weights(self) -> Mapping[str, Array]:
        return self._state.with_normalizers(self._gathered(lambda network: network.weights))

    def start_from(self, state: State) -> list[str]:
        afresh = self._state.start_from(self._actor, "policy", state)
        if self._log_std and _LOG_STD in state and not afresh:
            self._log_std[_LOG_STD].assign(state[_LOG_STD])
        if self._critic and self._critic.start_from(section("value", state)) != "all":
            afresh.append("the value network")
        return afresh

    def get_state(self) -> State:
        return self._state.get_state()

    def set_state(self, state: State) -> None:
        self._state.set_state(state)
