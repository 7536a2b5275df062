"""What can be known about running on a GPU, without one."""

import functools
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

from rlfw.agents.bandit.neural import NeuralBandit
from rlfw.agents.bandit.settings import NeuralBanditSettings
from rlfw.agents.policy.ppo import PPO
from rlfw.agents.policy.sac import SAC
from rlfw.agents.policy.settings import PPOSettings, SACSettings
from rlfw.agents.q import settings as q
from rlfw.agents.q.family import dqn, munchausen, pqn, qr_dqn, rainbow
from rlfw.core.specs import ArraySpec, Continuous, Device, EnvSpec
from rlfw.core.types import Observation
from tests.fakes import batch, tiny_dqn_settings, vector_spec

ATARI = EnvSpec(observation=ArraySpec((4, 84, 84), "uint8"), num_actions=4, num_envs=1, frames=True)
CONTINUOUS = EnvSpec(
    observation=ArraySpec((2,), "float32"), action=Continuous((-1.0,), (1.0,)), num_envs=1
)
AGENTS = {
    "nature": functools.partial(
        dqn,
        tiny_dqn_settings(hidden_units=(512,), optimizer="rmsprop", loss="huber", double=False),
        ATARI,
    ),
    "dqn": functools.partial(
        dqn,
        tiny_dqn_settings(layer_norm=True, dueling=True, double=True, target_every=1),
        vector_spec(2),
    ),
    "impala in bfloat16": lambda seed, device: dqn(
        tiny_dqn_settings(network="impala"),
        ATARI,
        seed,
        replace(device, precision="mixed_bfloat16"),
    ),
    "qr_dqn": functools.partial(qr_dqn, q.QRDQNSettings(), vector_spec(2)),
    "rainbow": functools.partial(rainbow, q.RainbowSettings(), vector_spec(2)),
    "munchausen": functools.partial(munchausen, q.MunchausenSettings(), vector_spec(2)),
    "pqn": functools.partial(pqn, q.PQNSettings(), ATARI),
    "ppo": functools.partial(PPO, PPOSettings(), vector_spec(2)),
    "recurrent ppo": functools.partial(PPO, PPOSettings(recurrent=True), ATARI),
    "continuous ppo": functools.partial(PPO, PPOSettings(), CONTINUOUS),
    "sac": functools.partial(SAC, SACSettings(), CONTINUOUS),
    "neural_bandit": functools.partial(
        NeuralBandit, NeuralBanditSettings(updates_per_day=2), vector_spec(2)
    ),
    "neural_bandit with many arms": functools.partial(
        NeuralBandit, NeuralBanditSettings(), vector_spec(200, changing_arms=True, arm_features=2)
    ),
}


def nodes_of(graph):
    definition = graph.concrete.graph.as_graph_def()
    return [*definition.node, *(node for f in definition.library.function for node in f.node_def)]


def has_gpu_kernel(node):
    def types_fit(constraint):
        attribute = node.attr[constraint.name]
        used = [attribute.type] if attribute.HasField("type") else attribute.list.type
        return set(used) <= set(constraint.allowed_values.list.type)

    return any(
        kernel.device_type in ("GPU", "DEFAULT") and all(map(types_fit, kernel.constraint))
        for kernel in kernels.get_registered_kernels_for_op(node.op).kernel
    )


@pytest.mark.slow_except(name=["dqn"])
@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU kernels")
@pytest.mark.parametrize("name", AGENTS)
def test_every_op_of_acting_and_learning_has_a_gpu_kernel_for_its_types(name):
    agent = AGENTS[name](0, Device("/device:GPU:0"))
    nodes = [node for graph in agent.graphs.values() for node in nodes_of(graph)]
    assert "MatMul" in {node.op for node in nodes}
    assert {node.op for node in nodes if not has_gpu_kernel(node)} == set()


def test_the_kernel_check_can_fail():
    graph = tf.function(lambda x: x + x).get_concrete_function(tf.TensorSpec([], tf.string)).graph
    assert not all(has_gpu_kernel(node) for node in graph.as_graph_def().node)


@pytest.mark.slow
@pytest.mark.parametrize("xla", [True, False])
@pytest.mark.parametrize("name", ["dqn", "neural_bandit"])
def test_weights_and_results_are_on_the_chosen_device(name, xla, monkeypatch):
    agent = AGENTS[name](0, Device("/device:CPU:1", xla))
    tensors = list(agent.variables.values())

    def spy(call=tf.raw_ops.StatefulPartitionedCall, **options):
        results = call(**options)
        tensors.extend(results or ())
        return results

    monkeypatch.setattr(tf.raw_ops, "StatefulPartitionedCall", spy)
    agent.act(Observation(np.ones((1, 2), np.float32)), 0)
    agent.learn(batch(np.ones((4, 2)), 0, 1), np.array([1]))
    assert len(tensors) >= len(agent.variables) + 2
    assert {tensor.device.rpartition("/")[2] for tensor in tensors} == {"device:CPU:1"}
