"""Trains TF-Agents' own bandit agents. rlfw turns their estimates into probabilities, and draws."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from rlfw.agents.bandit.base import BanditAgent, Rows, ScoringInput
from rlfw.agents.bandit.settings import TFAgentsSettings
from rlfw.agents.graphs import Graph, read_variables, write_variables
from rlfw.agents.networks import Network
from rlfw.core.errors import TrainingError, UsageError
from rlfw.core.seeding import generator
from rlfw.core.specs import ArraySpec, Device, EnvSpec
from rlfw.core.state import State
from rlfw.core.tf_agents_import import importing_tf_agents
from rlfw.core.types import Array, Learned

with importing_tf_agents():
    import tf_keras
    from tf_agents.bandits.agents.lin_ucb_agent import LinearUCBAgent
    from tf_agents.bandits.agents.neural_epsilon_greedy_agent import NeuralEpsilonGreedyAgent
    from tf_agents.specs import BoundedTensorSpec
    from tf_agents.trajectories import time_step, trajectory

_ESTIMATES = ("predicted_rewards_mean", "predicted_rewards_optimistic")
_EPSILON = 0.05


@gin.configurable(module="rlfw")
def tf_agents_optimizer(learning_rate: float = 0.005) -> Any:
    return tf_keras.optimizers.Adam(learning_rate)


@gin.configurable("tf_agents_network", module="rlfw", allowlist=["hidden_units"])
class _RewardNetwork:
    """Adapts a network of rlfw's to the interface of TF-Agents.

    TF-Agents' own networks take no seed, and find no weights if TensorFlow came with Keras 3.
    """

    state_spec = losses = ()

    def __init__(
        self, env: EnvSpec, device: Device, seed: int, hidden_units: Sequence[int] = (64, 64)
    ) -> None:
        self._network = Network(
            env,
            device,
            kind="mlp",
            hidden_units=hidden_units,
            head=lambda layers, features: layers.dense("arms", features, env.num_actions),
            seed=seed,
        )
        self.variables = self.trainable_variables = list(self._network.variables.values())

    def create_variables(self) -> None:
        """Does nothing, since the variables exist from the start."""

    def __call__(
        self, contexts: tf.Tensor, *_: object, **__: object
    ) -> tuple[tf.Tensor, tuple[()]]:
        return self._network(contexts), ()


def _defaults_not_in_gin(configurable: Any, **defaults: Any) -> dict[str, Any]:
    """Returns the `defaults` that gin does not bind, since an argument would beat a binding."""
    return {k: v for k, v in defaults.items() if k not in gin.get_bindings(configurable)}


def _specs(env: EnvSpec) -> tuple[Any, Any]:
    steps = time_step.time_step_spec(tf.TensorSpec(env.observation_array.shape))
    return steps, BoundedTensorSpec((), tf.int32, 0, env.num_actions - 1)


class _LinUCB:
    epsilon = 0.0

    def __init__(self, env: EnvSpec) -> None:
        bound = gin.get_bindings(LinearUCBAgent)
        if bound.get("tikhonov_weight", 1) <= 0 or bound.get("alpha", 1) < 0:
            raise UsageError("LinearUCBAgent needs tikhonov_weight > 0 and alpha >= 0.")
        self.agent = LinearUCBAgent(
            *_specs(env),
            emit_policy_info=_ESTIMATES,
            accepts_per_arm_features=False,
            dtype=tf.float64,
            **_defaults_not_in_gin(LinearUCBAgent, add_bias=True),
        )
        # The step counter is left out: it is the process's global one.
        own = [one for one in self.agent.variables if one is not self.agent.train_step_counter]
        self.weights = self.variables = own

    def estimate(self, contexts: tf.Tensor) -> tf.Tensor:
        """Returns `[2, rows, arms]`: the predicted rewards, and what the policy maximises."""
        unused = tf.zeros_like(contexts[:, 0])
        step = time_step.TimeStep(tf.cast(unused, tf.int32), unused, unused, contexts)
        info = self.agent.policy.distribution(step).info
        return tf.stack([getattr(info, name) for name in _ESTIMATES])

    def batches(self, rows: int, settings: TFAgentsSettings, rng: np.random.Generator) -> Array:
        """Returns row numbers, `[updates, batch]`, with every row among them."""
        return np.arange(rows)[None]


class _EpsilonGreedy:
    def __init__(self, env: EnvSpec, device: Device, seed: int) -> None:
        self._network = _RewardNetwork(env, device, seed)
        self.epsilon = gin.get_bindings(NeuralEpsilonGreedyAgent).get("epsilon", _EPSILON)
        if not isinstance(self.epsilon, int | float) or not 0 <= self.epsilon <= 1:
            raise UsageError("NeuralEpsilonGreedyAgent.epsilon must be a number from 0 to 1.")
        optimizer = tf_agents_optimizer()
        self.agent = NeuralEpsilonGreedyAgent(
            *_specs(env),
            self._network,
            optimizer,
            accepts_per_arm_features=False,
            **_defaults_not_in_gin(NeuralEpsilonGreedyAgent, epsilon=_EPSILON),
        )
        self.weights = list(self._network.variables)
        optimizer.build(self._network.trainable_variables)
        self.variables = [*self.weights, *optimizer.variables]

    def estimate(self, contexts: tf.Tensor) -> tf.Tensor:
        return tf.stack([self._network(contexts)[0]] * 2)

    def batches(self, rows: int, settings: TFAgentsSettings, rng: np.random.Generator) -> Array:
        size = settings.updates_per_day * settings.batch_size
        order = rng.permutation(math.ceil(rows / size) * size) % rows
        return order.reshape(-1, settings.batch_size)


class TFAgentsBandit(BanditAgent):
    """Wraps a TF-Agents bandit agent, which learns each day alone, as under its own trainer."""

    def __init__(self, settings: TFAgentsSettings, env: EnvSpec, seed: int, device: Device) -> None:
        super().__init__(settings, env, seed, width=math.prod(env.observation_array.shape))
        self._settings = settings
        self._rng = generator(seed, "learning")
        flat = dataclasses.replace(env, observation=ArraySpec((self._context_size,)))
        linear = settings.algorithm == "linucb"
        with tf.device(device.name):
            self._inner = _LinUCB(flat) if linear else _EpsilonGreedy(flat, device, seed)
        # Named by position, since TensorFlow's names count the process's agents.
        self.variables = {f"variable/{n}": one for n, one in enumerate(self._inner.variables)}
        contexts = tf.TensorSpec((None, self._context_size))
        rows = (contexts, tf.TensorSpec([None], tf.int32), tf.TensorSpec([None]))
        plain = Device(device.name, xla=False)  # These graphs' shapes depend on the data.
        self.graphs = {
            "act": Graph(self._inner.estimate, contexts, device=plain),
            "learn": Graph(self._train, *rows, device=plain),
        }

    def _predict(self, inputs: ScoringInput) -> tuple[Array, Array]:
        action_set, xp = inputs.action_set, inputs.action_set.xp
        estimate = self.graphs["act"] if xp is np else self._inner.estimate
        both = xp.asarray(estimate(xp.asarray(inputs.contexts, np.float32)), np.float64)
        return both[0], action_set.mix_uniform(action_set.greedy(both[1]), self._inner.epsilon)

    def _update(self, rows: Rows, reused: Array, days: int) -> Learned:
        columns = rows.context.astype("f4"), rows.action.astype("i4"), rows.reward.astype("f4")
        losses = [
            self.graphs["learn"](*(column[batch] for column in columns)).numpy()
            for batch in self._inner.batches(len(rows.action), self._settings, self._rng)
        ]
        if not np.isfinite(losses).all():
            raise TrainingError("The loss is not finite. Lower tf_agents_optimizer.learning_rate.")
        return Learned(len(losses), {"loss": float(np.mean(losses))})

    def _train(self, context: tf.Tensor, action: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        agent, rows = self._inner.agent, tf.size(action)
        unused = tf.nest.map_structure(
            lambda spec: tf.zeros((rows, *spec.shape), spec.dtype), agent.policy.info_spec
        )
        steps = trajectory.single_step(context, action, unused, reward, tf.ones_like(reward))
        return agent.train(tf.nest.map_structure(lambda column: column[:, None], steps)).loss

    def weights(self) -> Mapping[str, Array]:
        return read_variables(dict(list(self.variables.items())[: len(self._inner.weights)]))

    def _model_state(self) -> State:
        return read_variables(self.variables) | {"learning_rng": self._rng.bit_generator.state}

    def _set_model_state(self, state: State) -> None:
        write_variables(self.variables, state)
        self._rng.bit_generator.state = state["learning_rng"]
