import numpy as np
import pytest

from rlfw.agents.random import RandomAgent
from rlfw.agents.settings import RandomSettings
from rlfw.core.specs import Device
from rlfw.core.types import Arms, Observation
from tests.fakes import vector_spec


def test_it_draws_evenly_from_the_arms_that_are_available():
    agent = RandomAgent(RandomSettings(), vector_spec(changing_arms=True), 0, Device())
    arms = Arms(ids=np.array([3, 7, 8]), available=np.tile([True, False, True], (2000, 1)))
    decision = agent.act(Observation(np.zeros((2000, 1)), arms), 0)
    assert set(decision.action) == {3, 8}
    assert np.mean(decision.action == 3) == pytest.approx(0.5, abs=0.04)
    assert set(decision.propensity) == {0.5}
