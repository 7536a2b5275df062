"""The envs of the extras mujoco and box2d, whose simulators hold state that Python cannot see."""

import numpy as np
import pytest

from rlfw.core.types import Decision
from rlfw.envs.gym.env import GymEnv
from rlfw.envs.settings import GymSettings
from tests.fakes import assert_same, stored

IDS = ["Hopper-v5", "BipedalWalker-v3", "LunarLander-v3", "Ant-v5", "Reacher-v5", "CarRacing-v3"]


def play(env, steps):
    rng = np.random.default_rng(0)
    return [env.step(Decision(env.spec.action.sample(1, rng))) for _ in range(steps)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.slow_except(name=IDS[:2])
@pytest.mark.parametrize("name", IDS)
def test_a_restored_simulator_goes_on_exactly_after_earlier_episodes(name):
    settings = GymSettings(id=name, num_envs=1, max_episode_steps=120)
    env, restored = GymEnv(settings, 0), GymEnv(settings, 0)
    play(env, 460)
    restored.set_state(stored(env.get_state()))
    for step, expected in zip(play(restored, 300), play(env, 300), strict=True):
        assert_same(step, expected)


def test_mujoco_prints_nothing_and_leaves_no_file(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    GymEnv(GymSettings(id="HalfCheetah-v5", num_envs=1), 0)  # MuJoCo warns of its model file.
    assert (list(tmp_path.iterdir()), capfd.readouterr().out) == ([], "")
