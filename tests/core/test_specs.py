import dataclasses

import numpy as np
import pytest

from rlfw.core.errors import MisfitError
from rlfw.core.specs import ArraySpec, Continuous, Discrete, EnvSpec, MultiDiscrete, Sampling


def test_rounds_fall_on_the_multiples_that_lie_past_the_start():
    sampling = Sampling(batch_size=1, starts=1000, every=256, updates=2)
    assert [sampling.due_by(step) for step in (0, 1000, 1023, 1024, 1279, 1280)] == [
        0,
        0,
        0,
        2,
        2,
        4,
    ]
    assert sampling.steps_of(1, 4).tolist() == [1024, 1280, 1280, 1536]


def test_a_start_on_a_multiple_has_no_round_of_its_own():
    sampling = Sampling(batch_size=1, starts=8, every=4)
    assert sampling.due_by(8) == 0
    assert sampling.steps_of(0, 1).tolist() == [12]


def test_num_actions_is_short_for_a_discrete_action_and_refuses_any_other():
    spec = EnvSpec(observation=ArraySpec((1,)), num_actions=3, num_envs=1)
    assert (spec.action, spec.num_actions) == (Discrete(3), 3)
    assert dataclasses.replace(spec, num_actions=5).action == Discrete(5)
    with pytest.raises(MisfitError, match="this env takes multi-discrete actions"):
        _ = dataclasses.replace(spec, action=MultiDiscrete((2, 4))).num_actions


@pytest.mark.parametrize(
    ("action", "lowest", "highest"),
    [
        (Discrete(3), 0, 2),
        (MultiDiscrete((2, 4)), [0, 0], [1, 3]),
        (Continuous((-1.0, 0.1), (0.0, 0.7)), [-1, 0.1], [0, 0.7]),
    ],
)
def test_sampled_actions_fill_their_range_and_fit_their_spec(action, lowest, highest):
    actions = action.sample(1000, np.random.default_rng(0))
    assert actions.shape == (1000, *action.array.shape)
    np.testing.assert_allclose([actions.min(0), actions.max(0)], [lowest, highest], atol=0.01)
    assert action.contains(actions)
    assert not action.contains(actions + 1)
    assert not action.contains(actions - 1)
