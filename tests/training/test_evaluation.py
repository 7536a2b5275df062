import statistics

import pytest

from rlfw.envs.atari import AtariEnv
from rlfw.envs.settings import AtariSettings
from rlfw.training.evaluation import evaluate
from tests.fakes import CounterEnv, Listener


def idle(observation):
    return Listener().act(observation, 0)


def test_short_episodes_are_not_favoured():
    episodes = evaluate(idle, CounterEnv(3), episodes=403, seed=0)
    assert len(episodes) == 403
    # Half last 1 step and half 9. Counting the first to finish would give far less than 5.
    assert statistics.fmean(episode.score for episode in episodes) == pytest.approx(5, abs=0.5)


def test_an_episode_does_not_depend_on_how_many_are_played():
    assert evaluate(idle, CounterEnv(3), 5, seed=1) == evaluate(idle, CounterEnv(3), 40, seed=1)[:5]


def test_a_policy_that_never_fires_gets_as_many_scores_as_were_asked_for():
    env = AtariEnv(AtariSettings(num_envs=1, max_frames=200), seed=0)
    assert [(e.score, e.length) for e in evaluate(idle, env, 3, seed=0)] == [(0, 50)] * 3
