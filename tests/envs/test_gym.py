import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from rlfw.core.errors import NotRestoredError, UsageError
from rlfw.envs.gym.env import GymEnv
from rlfw.envs.settings import GymSettings
from tests.fakes import act, assert_same, stored


class Unrepeatable(gymnasium.Env):
    """Ignores its seed, reuses its observation's array, and pays its action, from -1 to 1."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Discrete(3, start=-1)
    clock = itertools.count()

    def reset(self, *, seed=None, options=None):
        self.shown = np.float32([next(self.clock)])
        return self.shown, {}

    def step(self, action):
        self.shown += 1
        return self.shown, action, False, False, {}


gymnasium.register("Unrepeatable-v0", Unrepeatable)


def gym(id, seed=0, num_envs=1, **settings):
    return GymEnv(GymSettings(id=id, num_envs=num_envs, **settings), seed)


@pytest.mark.parametrize(
    ("id", "shape", "ones"),
    [("FrozenLake-v1", (16,), 1), ("Blackjack-v1", (32 + 11 + 2,), 3)],
)
def test_discrete_observations_are_one_hot(id, shape, ones):
    observation = gym(id).observe().values[0]
    assert (observation.shape, observation.dtype) == (shape, np.float32)
    assert observation.sum() == np.count_nonzero(observation) == ones


def test_a_picture_is_a_stack_of_one_frame():
    spec = gym("ALE/Pong-v5").spec
    assert (spec.frames, spec.observation.shape) == (True, (1, 210, 160, 3))


def test_a_fall_terminates_and_shows_the_fallen_pole():
    env = gym("CartPole-v1")
    step = next(step for step in (act(env, 0) for _ in range(50)) if step.episodes)
    assert (step.terminated[0], step.truncated[0]) == (True, False)
    assert abs(step.next_observation[0, 2]) > np.radians(12)
    assert abs(env.observe().values[0, 2]) <= 0.05


def test_the_step_limit_truncates():
    env = gym("CartPole-v1", max_episode_steps=3)
    steps = [act(env, index % 2) for index in range(6)]
    assert [step.truncated[0] for step in steps] == [False, False, True] * 2
    assert not any(step.terminated[0] for step in steps)


def test_training_leaves_the_end_to_the_env_and_evaluation_goes_further(monkeypatch):
    monkeypatch.setattr("rlfw.envs.gym.env._LONGEST_EVALUATION", 10_050)
    env = gym("Unrepeatable-v0")
    assert not any(act(env, 0).truncated[0] for _ in range(10_100))
    played = env.spawn(0)
    assert [step for step in range(1, 10_100) if act(played, 0).truncated[0]] == [10_050]


def test_actions_are_counted_from_the_spaces_start():
    env = gym("Unrepeatable-v0")
    assert [act(env, action).reward[0] for action in range(3)] == [-1, 0, 1]
    with pytest.raises(ValueError, match="Actions go from 0 to 2, but 3"):
        act(env, 3)


def test_kwargs_reach_the_env():
    env = gym("FrozenLake-v1", kwargs={"map_name": "8x8"})
    assert env.spec.observation.shape == (64,)
    with pytest.raises(UsageError, match=r"does not take env\.kwargs"):
        gym("FrozenLake-v1", kwargs={"slippy": False})


@pytest.mark.parametrize("id", ["CartPole-v1", "FrozenLake-v1"])
def test_a_restored_env_goes_on_exactly(id):
    env, restored = gym(id, seed=1, num_envs=3), gym(id, seed=2, num_envs=3)
    actions = np.random.default_rng(0).integers(2, size=(120, 3))
    for row in actions[:37]:
        act(env, *row)
    restored.set_state(stored(env.get_state()))
    for row in actions[37:]:
        assert_same(act(restored, *row), act(env, *row))


def test_restoring_an_env_that_ignores_its_seed_fails_loudly():
    env = gym("Unrepeatable-v0")
    act(env, 0)
    with pytest.raises(NotRestoredError, match="cannot be restored"):
        env.set_state(env.get_state())
