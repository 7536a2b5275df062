"""Learning does not depend on the units of observations and rewards."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import rlfw
from rlfw.agents.q.family import dqn, rainbow
from rlfw.agents.q.settings import RainbowSettings
from rlfw.core.specs import Device
from rlfw.core.types import Observation
from tests.fakes import assert_same, batch, tiny_dqn_settings, vector_spec
from tests.runs import COMPOSER


class Shop(gymnasium.Env):
    """Each of 10 days pays 1, and 1 more for ordering exactly when the stock is below 5."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, np.inf, (2,))

    def __init__(self, unit, price):
        self.unit, self.price = unit, price

    def look(self):
        self.stock = self.np_random.uniform(4, 6)
        return np.float32([self.stock * self.unit, self.day])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.look(), {}

    def step(self, action):
        reward, self.day = self.price * (1 + (action == (self.stock < 5))), self.day + 1
        return self.look(), reward, self.day == 10, False, {}


gymnasium.register("Shop-v0", Shop)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "qr_dqn", "rainbow", "munchausen", "pqn"])
@pytest.mark.parametrize(("unit", "price"), [(0.001, 10_000), (10_000, 0.001)])
def test_every_q_agent_learns_with_defaults_at_any_scale(train, agent, unit, price):
    shop = ["env=gym", "env.id=Shop-v0", f"env.kwargs={{unit:{unit},price:{price}}}"]
    run = train(*shop, f"agent={agent}", "run.steps=10000", "eval.episodes=30")
    assert run.summary["eval_return"] > 18.5 * price  # Chance gives 15, and the best rule 20.
    assert rlfw.load_policy(run.folder).act([[4.2 * unit, 3], [5.8 * unit, 3]]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("make", "settings"),
    [(dqn, tiny_dqn_settings()), (rainbow, RainbowSettings(hidden_units=(8,), batch_size=4))],
)
def test_values_are_in_the_envs_units_and_acting_leaves_the_statistics(make, settings):
    rows, values = np.float32([[1], [2], [4], [8]]), []
    for unit in (1, 4096):
        agent = make(settings, vector_spec(), 0, Device(xla=False))
        agent.learn(batch(unit * rows, 0, 3.0 * unit, discount=0.5), np.array([1]))
        before = agent.get_state()
        values.append(agent.q_values(Observation(unit * rows * 1.5)) / unit)
        assert_same(agent.get_state(), before)
    np.testing.assert_allclose(*values, rtol=1e-5)


def test_the_papers_values_hold_while_rewards_are_clipped():
    def agent(*more):
        settings = COMPOSER.compose(["env=pong", "agent=rainbow", *more]).config.agent.settings
        return settings.normalize_rewards, settings.min_return, settings.max_return

    assert agent() == (False, -10, 10)
    assert agent("env.clip_rewards=false") == (True, None, None)
