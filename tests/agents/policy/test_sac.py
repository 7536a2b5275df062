import dataclasses

import numpy as np
import pytest

from rlfw.agents.policy.sac import SAC
from rlfw.agents.policy.settings import SACSettings
from rlfw.core.specs import ArraySpec, Continuous, Device, EnvSpec
from rlfw.core.types import Observation
from tests.fakes import batch

SPEC = EnvSpec(observation=ArraySpec((1,)), action=Continuous((10.0,), (30.0,)), num_envs=1)


def agent_for(**changes):
    settings = SACSettings(**{"hidden_units": (32,), "batch_size": 32, **changes})
    return SAC(settings, SPEC, 0, Device(xla=False))


def rows_with_a_best_action_of_25(count):
    action = np.random.default_rng(0).uniform(10, 30, (count, 1)).astype(np.float32)
    rows = batch(np.zeros((count, 1)), 0, -1000 * np.abs(action[:, 0] - 25))
    return dataclasses.replace(rows, action=action)


def test_one_burst_finds_the_best_action_and_lowers_the_temperature():
    agent = agent_for(learning_rate=0.01)
    learned = agent.learn(rows_with_a_best_action_of_25(600 * 32), np.arange(600))
    assert agent.policy(0)(Observation(np.zeros((1, 1)))).action[0, 0] == pytest.approx(25, abs=0.7)
    assert learned.metrics["temperature"] < SACSettings().initial_temperature
    assert np.shape(learned.priorities) == (600, 32)


def test_targets_start_as_their_critics_and_follow_them_at_the_target_rate():
    agent = agent_for(target_rate=0.25, learning_rate=0.1)
    before = agent.get_state()
    agent.learn(rows_with_a_best_action_of_25(32), np.arange(1))
    after = agent.get_state()
    for name in ("0/value/kernel", "1/value/kernel"):
        expected = 0.75 * before[f"critic/{name}"] + 0.25 * after[f"critic/{name}"]
        np.testing.assert_allclose(after[f"target/{name}"], expected, atol=1e-6)
    assert (before["critic/0/value/kernel"] != before["critic/1/value/kernel"]).all()


def test_actions_before_learning_are_uniform_however_long_their_noise_lasts():
    agent, seen = agent_for(warm_up_correlation=0.9), Observation(np.zeros((8000, 1)))
    first = agent.act(seen, 0)
    second = agent.act(dataclasses.replace(seen, policy_state=first.policy_state), 1)
    for decision in (first, second):
        assert np.quantile(decision.action, [0, 0.25, 0.5, 1]) == pytest.approx(
            [10, 15, 20, 30], abs=0.4
        )
    assert np.corrcoef(first.action.T, second.action.T)[0, 1] == pytest.approx(0.9, abs=0.02)
