import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlfw
from rlfw.envs.gym.actions import ActionAdapter
from rlfw.envs.gym.observations import encoder_for
from rlfw.envs.settings import GymnasiumSettings
from tests.plugins.making import write

RULES = """
def balance(observation):
    position, speed, angle, turning = observation
    return int(0.01 * position + 0.1 * speed + angle + 0.5 * turning > 0)

def cross(cell):
    return {0: 1, 4: 1, 8: 2, 9: 1, 13: 2, 14: 2}[cell]

def taxi(state, rng, action_mask):
    return rng.choice(action_mask.nonzero()[0])

def wrong(observation):
    return 2
"""


def play(function, *overrides):
    write("own_rules.py", RULES)
    quick = "run.steps=16", "env.num_envs=2", "eval.episodes=2", "tensorboard.enabled=false"
    agent = "agent=scripted", f"agent.function=own_rules:{function}"
    return rlfw.run([*agent, *quick, *overrides], quiet=True)


def test_a_rule_is_scored_and_its_code_is_kept():
    run = play("balance")
    assert run.summary["eval_return"] == 500
    assert (run.folder / "source/own_rules.py").read_text().strip() == RULES.strip()


def test_a_rule_gets_the_envs_own_observation():
    run = play("cross", "env.id=FrozenLake-v1", "env.kwargs.is_slippery=false")
    assert run.summary["eval_return"] == 1
    assert rlfw.load_policy(run.folder).act(8) == 2


def test_a_rule_may_ask_for_the_mask_and_a_generator():
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    assert play("taxi", f"env.id={taxi}").summary["eval_return"] >= -200  # No illegal move.


@pytest.mark.parametrize(
    ("function", "message"), [("wrong", "returned 2, which is no action"), ("x", "cannot be imp")]
)
def test_a_faulty_rule_is_refused(function, message):
    with pytest.raises(rlfw.UsageError, match=message):
        play(function)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=-1),
        spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.MultiBinary(2)]),
        spaces.Dict(b=spaces.Box(-1, 1, (2, 2)), a=spaces.Box(0, 5, ())),
        spaces.Box(0, 255, (2, 3, 16, 20), np.uint8),
        spaces.Dict(view=spaces.Box(0, 255, (16, 20, 3), np.uint8), cell=spaces.Discrete(3)),
    ],
    ids=str,
)
def test_encoding_can_be_undone(space):
    space.seed(0)
    env, value = gymnasium.Env(), space.sample()
    env.observation_space = space
    encoder = encoder_for(env, GymnasiumSettings())
    np.testing.assert_equal(encoder.decode(encoder(value)), value)
    if spaces.flatdim(space) < 100:
        adapter = ActionAdapter(space, "env")
        np.testing.assert_equal(adapter(adapter.inverse(value)), value)
