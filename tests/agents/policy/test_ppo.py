import dataclasses

import numpy as np
import pytest

from rlfw.agents.normalizers import ReturnScale
from rlfw.agents.policy.ppo import PPO
from rlfw.agents.policy.settings import PPOSettings
from rlfw.core.specs import ArraySpec, Continuous, Device, EnvSpec, MultiDiscrete
from rlfw.core.types import Observation
from tests.fakes import batch, vector_spec

PLAIN = Device(xla=False)


def agent_for(spec, **changes):
    return PPO(PPOSettings(**{"hidden_units": (8,), "batch_size": 32, **changes}), spec, 0, PLAIN)


def one_step_episodes(agent, rows, reward_of):
    seen = Observation(np.zeros((rows, 1), np.float32))
    decision = agent.act(seen, 0)
    rollout = batch(seen.values, 0, reward_of(decision.action))
    return dataclasses.replace(rollout, action=decision.action, extras=decision.extras)


def test_a_return_bootstraps_from_the_true_last_observation_only_where_it_was_cut_off():
    agent = agent_for(vector_spec(), trace_decay=1, normalize_observations=False)
    rollout = batch([[1], [2], [3], [4]], 0, [1, 2, 4, 8], [0.5, 0.5, 0, 0.5], [[2], [7], [8], [9]])
    rollout = dataclasses.replace(
        rollout,
        truncated=np.array([False, True, False, False]),
        extras={"value": np.full(4, 1000, np.float32)},
    )
    value_7, value_9 = agent.act(Observation(np.float32([[7], [9]])), 0).extras["value"]
    expected = [1 + 0.5 * (2 + 0.5 * value_7), 2 + 0.5 * value_7, 4, 8 + 0.5 * value_9]
    assert agent._returns(rollout) == pytest.approx(expected)


def test_the_default_network_is_the_papers():
    settings = PPOSettings()
    assert (settings.hidden_units, settings.activation) == ((64, 64), "tanh")
    assert not settings.layer_norm


def test_the_return_scale_is_the_size_of_each_episodes_discounted_sum_across_rollouts():
    scale = ReturnScale(num_envs=1, discount=0.5, device=PLAIN)
    scale.update(batch([[0]], 0, 4, discount=0.5))
    scale.update(batch([[0], [0]], 0, [1, 2], discount=[0, 0.5]))
    assert float(scale.factor) == pytest.approx(np.sqrt((4**2 + 3**2 + 2**2) / 3))


@pytest.mark.parametrize(
    ("action", "best"),
    [(MultiDiscrete((3, 4)), [2, 1]), (Continuous((100.0, -np.inf), (300.0, np.inf)), [250, -1])],
    ids=["multi-discrete", "continuous"],
)
def test_the_policy_moves_to_the_best_action_whatever_the_rewards_unit(action, best):
    spec = EnvSpec(observation=ArraySpec((1,)), action=action, num_envs=128)
    agent = agent_for(spec, learning_rate=0.02, epochs=3, entropy_weight=0)
    width = [100, 1] if isinstance(action, Continuous) else 1
    for step in range(15):
        rollout = one_step_episodes(agent, 128, lambda a: -1e6 * np.abs((a - best) / width).sum(1))
        assert action.contains(rollout.action)
        agent.learn(rollout, np.array([step]))
    chosen = agent.policy(0)(Observation(np.zeros((1, 1)))).action[0]
    assert np.abs((chosen - best) / width).max() < 0.2


@pytest.mark.parametrize(("target_kl", "updates"), [(None, 5 * 2), (1e-9, 2)])
def test_a_target_kl_ends_a_rollouts_epochs_early(target_kl, updates):
    agent = agent_for(vector_spec(num_envs=64), epochs=5, target_kl=target_kl, learning_rate=0.01)
    assert agent.learn(one_step_episodes(agent, 64, np.float32), np.array([64])).updates == updates


def test_without_a_reward_the_policy_does_not_follow_the_value_networks_noise():
    agent = agent_for(vector_spec(num_envs=64), learning_rate=0.01)
    for step in range(5):
        rollout = one_step_episodes(agent, 64, np.zeros_like)
        noise = {"value": np.float32(1e-4 * rollout.action)}
        agent.learn(dataclasses.replace(rollout, extras=rollout.extras | noise), np.array([step]))
    probabilities = agent.act(Observation(np.zeros((1, 1), np.float32)), 0).probabilities[0]
    assert probabilities == pytest.approx(1 / len(probabilities), abs=0.02)


def test_sequences_give_the_probabilities_that_acting_step_by_step_gave(train):
    frozen = ["agent.learning_rate=1e-12", "agent.normalize_observations=false"]
    memory = ["agent.recurrent=true", "agent.sequence_length=12", "agent.batch_size=24"]
    sizes = ["env.num_envs=2", "env.max_episode_steps=5", "agent.train_every=64", "run.steps=128"]
    run = train("agent=ppo", "agent.epochs=1", "run.xla=false", *frozen, *memory, *sizes)
    (row,) = run.rows("learn/kl")
    # Without the resets at each episode's start, this is above 1e-8.
    assert row["learn/kl"] < 1e-11
    assert (row["learn/clip_fraction"], row["learn/updates"]) == (0, 2 * 3)
    assert row["learn/entropy"] == pytest.approx(np.log(2), abs=1e-3)
