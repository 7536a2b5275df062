"""Dropout and batch normalisation in a plugin's network, and the metrics of a plugin's loss."""

import numpy as np
import pytest

import rlfw
from rlfw.core.state import section
from rlfw.storage.run_folder import RunFolder
from tests.plugins.making import local
from tests.runs import at_step, ending, kill, tiny

PLUGIN = """
import keras
import tensorflow as tf
from rlfw.plugin import Errors, td_error

def network(settings, layers, x):
    x = keras.layers.BatchNormalization()(layers.dense("first", keras.layers.Flatten()(x), 8))
    return keras.layers.Dropout(0.5)(x)

def loss(settings, online, target, batch):
    twice = [online(batch.observation_tm1) for _ in range(2)]
    error = td_error(twice[0], batch.action_tm1, batch.reward_t)
    metrics = {"three": 3, "dropout_gap": tf.abs(twice[0] - twice[1])}
    return Errors(error**2, error, metrics=metrics)

def register(registry):
    registry.add("network", "mine", network)
    registry.add("loss", "mine", loss)
"""


def train(folder, *overrides):
    local("mine", PLUGIN)
    return rlfw.run([*overrides, "agent.network=mine", f"run.dir={folder}"], quiet=True)


@pytest.mark.slow_except(agent=["dqn"], env=["cartpole"], xla=[False])
@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize(
    ("env", "agent"),
    [
        ("cartpole", "dqn"),
        ("pong", "dqn"),
        ("cartpole", "pqn"),
        ("cartpole", "ppo"),
        ("pendulum", "sac"),
    ],
)
def test_a_network_with_dropout_and_batch_norm_resumes_exactly(env, agent, xla):
    run = tiny(env, agent, f"run.xla={xla}", "checkpoint.every=40", "eval.every=20")
    whole = train("whole", *run)
    with at_step(50, kill):
        train("cut", *run)
    assert ending(rlfw.resume("cut", quiet=True).folder) == ending(whole.folder)

    state = section("agent", RunFolder(whole.folder).checkpoint_store.newest(buffer=False).state())
    means = [name for name in state if name.startswith(("online/layer", "policy/layer"))][2]
    assert state[means].shape == (8,)
    assert state[means].all()  # The moving means start at 0.
    assert not any(means.partition("/")[2] in name for name in state if "optimizer" in name)


def test_dropout_acts_only_in_learning_and_a_loss_logs_its_metrics():
    run = train("run", *tiny("cartpole", "dqn", "agent.loss=mine"))
    (row,) = (row for row in run.metrics if "learn/loss" in row)
    assert row["learn/loss/three"] == 3
    assert row["learn/loss/dropout_gap"] > 0
    policy, rows = rlfw.load_policy("run"), np.random.default_rng(0).normal(size=(5, 4)) / 10
    values = policy.action_values(rows)
    np.testing.assert_allclose([policy.action_values(row) for row in rows], values, atol=1e-5)
    assert values.argmax(axis=1).tolist() == policy.act(rows).tolist()
