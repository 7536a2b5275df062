"""Soft actor-critic (Haarnoja et al. 2018). Each burst of updates is one call to a graph."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy.special import erf

from rlfw.agents.graphs import Graph, by_update, pick, repeat, rows_of
from rlfw.agents.inputs import Inputs
from rlfw.agents.layers import Features, Layers
from rlfw.agents.learner_state import DeferredMetrics, LearnerState
from rlfw.agents.networks import Network
from rlfw.agents.normalizers import reward_scale
from rlfw.agents.optimizers import Adam, optimizer_of
from rlfw.agents.policy import losses
from rlfw.agents.policy.distributions import noise_for, squashed_gaussian, within_bounds
from rlfw.agents.policy.networks import NetworkBuilder
from rlfw.agents.policy.settings import SACSettings
from rlfw.agents.schedules import learning_rate_of
from rlfw.core.protocols import Policy
from rlfw.core.seeding import generator
from rlfw.core.specs import Continuous, Device, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Batch, Decision, Learned, Observation, Values

_METRICS = ("loss", "td_error", "value", "policy_loss", "entropy", "temperature", "gradient_norm")
_LOG_STD_RANGE = -5.0, 2.0


class _Rows(NamedTuple):
    observation_tm1: Values
    action_tm1: tf.Tensor
    reward_t: tf.Tensor
    discount_t: tf.Tensor
    observation_t: Values
    weight: tf.Tensor
    noise_tm1: tf.Tensor
    noise_t: tf.Tensor


class SAC:
    """A squashed Gaussian policy and twin critics. Inside it, actions go from -1 to 1."""

    def __init__(self, settings: SACSettings, env: EnvSpec, seed: int, device: Device) -> None:
        assert isinstance(env.action, Continuous)
        self._settings, self._action, size = settings, env.action, len(env.action.low)
        self._learning_rate, self._num_envs = learning_rate_of(settings), env.num_envs
        self._scale = reward_scale(settings, env, device)

        def policy_head(layers: Layers, x: Features) -> Features:
            return layers.dense("actions", x, 2 * size)

        def value_head(layers: Layers, x: Features) -> Features:
            return layers.dense("value", x, 1)

        builder = NetworkBuilder(settings, env, seed, device)
        critic = functools.partial(builder.value, head=value_head, action_size=size)
        self._actor = builder.policy(head=policy_head)
        self._critics = [critic("critic_0"), critic("critic_1")]
        self._targets = [critic("critic_0"), critic("critic_1")]
        with tf.device(device.name):
            self._log_temperature = tf.Variable(math.log(settings.initial_temperature))
        temperature = {"log_temperature": self._log_temperature}
        self._optimizers = {
            "policy": optimizer_of(settings, self._actor.trainable, device),
            "critic": optimizer_of(
                settings, _numbered(one.trainable for one in self._critics), device
            ),
            "temperature": Adam(temperature, device, settings.optimizer_epsilon),
        }
        self.variables = {
            **prefixed("policy", self._actor.variables),
            **prefixed("critic", _numbered(one.variables for one in self._critics)),
            **prefixed("target", _numbered(one.variables for one in self._targets)),
            **temperature,
        }
        for name, optimizer in self._optimizers.items():
            self.variables |= prefixed(f"{name}_optimizer", optimizer.variables)
        metrics = DeferredMetrics(_METRICS, device.read_every)
        self._state = LearnerState(seed, self.variables, builder.normalizers, self._scale, metrics)

        self._inputs = Inputs.signature(env, {})
        observation, vector = self._inputs.observation, rows_of(env.action.array)
        number = tf.TensorSpec([None])
        rows = _Rows(observation, vector, number, number, observation, number, vector, vector)
        xla_wins = self._actor.xla_wins and self._critics[0].xla_wins
        graph = functools.partial(Graph, device=device, xla_wins=xla_wins)
        self.graphs = {
            "act": graph(self._acted, observation, vector),
            "learn": graph(self._burst, rows, number),
        }

    def act(self, observation: Observation, step: int) -> Decision:
        noise = noise_for(self._action, len(observation), self._state.rng)
        if step >= self._settings.learning_starts or self._settings.warm_up == "policy":
            return Decision(self._actions(observation, noise))
        correlation = self._settings.warm_up_correlation
        last = observation.policy_state.get("noise", 0 * noise)
        # An episode starts from zeros. Either way, the noise is standard normal.
        lasting = correlation * last + math.sqrt(1 - correlation**2) * noise
        noise = np.where(last == 0, noise, lasting)
        center, radius = self._action.center_and_radius()
        uniform = center + radius * erf(noise / math.sqrt(2))
        return Decision(self._action.clip(uniform), policy_state={"noise": noise})

    def policy(self, seed: int) -> Policy:
        rng = None if self._settings.eval_greedy else generator(seed, "acting")
        return lambda seen: Decision(self._actions(seen, noise_for(self._action, len(seen), rng)))

    def _actions(self, observation: Observation, noise: Array) -> Array:
        values = self._inputs.arrays_of(observation).observation
        return self.graphs["act"].by_row(values, noise, usual_rows=self._num_envs)["action"]

    def serve(self, observation: Values) -> Mapping[str, tf.Tensor]:
        return self._acted(observation, tf.constant(0.0))

    def _acted(self, observation: Values, noise: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"action": within_bounds(self._action, self._sampled(observation, noise)[0])}

    def _sampled(
        self, observation: Values, noise: tf.Tensor, training: bool = False
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Draws actions from the policy, and returns them with their log-densities."""
        mean, unbounded = tf.split(self._actor(observation, training=training), 2, axis=1)
        low, high = _LOG_STD_RANGE
        # Smooth, so that a deviation at its limit can come back. It starts near 1.
        log_std = low + (high - low) * tf.sigmoid(unbounded + math.log(-low / high))
        return squashed_gaussian(mean, log_std, noise)

    def learn(self, batch: Batch, steps: Array) -> Learned:
        self._state.update_normalizers(batch)
        center, radius = self._action.center_and_radius()
        rows = _Rows(
            batch.observation,
            (batch.action - center) / np.where(radius > 0, radius, np.float32(1)),
            batch.reward,
            batch.discount,
            batch.next_observation,
            np.ones(len(batch), np.float32) if batch.weight is None else batch.weight,
            noise_for(self._action, len(batch), self._state.rng),
            noise_for(self._action, len(batch), self._state.rng),
        )
        rates = np.array([self._learning_rate(step) for step in steps.tolist()], np.float32)
        metrics, priorities = self.graphs["learn"](rows, rates)
        self._state.metrics.add(metrics)
        summary = {"learning_rate": float(rates[-1])}
        return Learned(len(steps), self._state.metrics.take() | summary, priorities)

    def _burst(self, rows: _Rows, rates: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Makes one update per learning rate. Returns the metrics and priorities of each."""
        unit = 1.0
        if self._scale:
            rewards = self._scale.rewards(rows.reward_t, rows.discount_t)
            rows, unit = rows._replace(reward_t=rewards), self._scale.factor
        minibatches = by_update(rows, self._settings.batch_size)

        def update(index: tf.Tensor) -> tf.Tensor:
            batch, temperature = pick(minibatches, index), tf.exp(self._log_temperature)
            loss, errors, value, norm = self._update_critics(batch, temperature, rates[index])
            policy_loss, entropy = self._update_policy(batch, temperature, rates[index])
            self._update_targets()
            priorities = tf.reduce_mean(tf.abs(errors), axis=0)
            error = unit * tf.reduce_mean(priorities)
            metrics = [loss, error, unit * value, policy_loss, entropy, temperature, norm]
            return tf.concat([tf.stack(metrics), priorities], axis=0)

        results = repeat(update, tf.size(rates))
        return results[:, : len(_METRICS)], results[:, len(_METRICS) :]

    def _update_critics(
        self, batch: _Rows, temperature: tf.Tensor, rate: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        action_t, log_prob_t = self._sampled(batch.observation_t, batch.noise_t)
        q_t = _q_values(self._targets, batch.observation_t, action_t)
        with tf.GradientTape() as tape:
            q_tm1 = _q_values(self._critics, batch.observation_tm1, batch.action_tm1, training=True)
            errors = losses.soft_td_errors(
                q_tm1, batch.reward_t, batch.discount_t, q_t, log_prob_t, temperature
            )
            loss = tf.reduce_mean(batch.weight * tf.square(errors)) / tf.reduce_max(batch.weight)
        norm = self._optimizers["critic"].minimize(tape, loss, rate)
        return loss, errors, tf.reduce_mean(q_tm1), norm

    def _update_policy(
        self, batch: _Rows, temperature: tf.Tensor, rate: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Updates the policy and the temperature. Returns the policy's loss and its entropy."""
        with tf.GradientTape() as tape:
            action, log_prob = self._sampled(batch.observation_tm1, batch.noise_tm1, training=True)
            q = _q_values(self._critics, batch.observation_tm1, action)
            loss = tf.reduce_mean(losses.soft_policy_loss(q, log_prob, temperature))
        self._optimizers["policy"].minimize(tape, loss, rate)
        if self._settings.learn_temperature:
            target = self._settings.target_entropy * len(self._action.low)
            with tf.GradientTape() as tape:
                each = losses.temperature_loss(self._log_temperature, log_prob, target)
                mean = tf.reduce_mean(each)
            self._optimizers["temperature"].minimize(tape, mean, rate)
        return loss, -tf.reduce_mean(log_prob)

    def _update_targets(self) -> None:
        for critic, target in zip(self._critics, self._targets, strict=True):
            for name, weight in target.weights.items():
                weight.assign_add(self._settings.target_rate * (critic.weights[name] - weight))

    def weights(self) -> Mapping[str, Array]:
        return self._state.with_normalizers(self._actor.weights)

    def start_from(self, state: State) -> list[str]:
        afresh = self._state.start_from(self._actor, "policy", state)
        inherited = {
            network.start_from(section(f"critic/{number}", state))
            for networks in (self._critics, self._targets)
            for number, network in enumerate(networks)
        }
        if inherited != {"all"}:
            return [*afresh, "the critics"]
        if self._settings.learn_temperature:
            self._log_temperature.assign(state["log_temperature"])
        return afresh

    def get_state(self) -> State:
        return self._state.get_state()

    def set_state(self, state: State) -> None:
        self._state.set_state(state)


def _numbered(each: Iterable[State]) -> dict[str, tf.Variable]:
    return {f"{n}/{name}": one for n, own in enumerate(each) for name, one in own.items()}


def _q_values(
    critics: list[Network], observation: Values, action: tf.Tensor, training: bool = False
) -> tf.Tensor:
    """Returns `[critics, batch]`."""
    return tf.stack([one(observation, None, training, action=action)[:, 0] for one in critics])
