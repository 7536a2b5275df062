import math

import numpy as np
import pytest

from rlfw.agents.q.family import dqn
from rlfw.core.specs import Demand, Device, Sampling
from rlfw.core.types import Decision
from rlfw.training.metrics import Diagnostics
from rlfw.training.trainer import Trainer
from tests.fakes import CounterEnv, Listener, batch, make_buffer, tiny_dqn_settings, vector_spec
from tests.runs import tiny


class Scoring(Listener):
    """It takes action 1 at every fourth step, and its best score is the step."""

    def act(self, observation, step):
        return Decision(np.array([int(step % 4 == 0)]), scores=np.float32([[-1, step]]))


def test_the_diagnostics_of_a_period_are_those_worked_out_by_hand():
    env = CounterEnv(100)
    demand = Demand(schedule=Sampling(batch_size=2, starts=4, every=2, updates=1))
    loop = Trainer(env, make_buffer("fifo", env.spec, 3, demand), Scoring(), demand)
    diagnostics = Diagnostics(loop)
    for tick in loop.run(8):
        diagnostics.add(tick)
    row = diagnostics.take()
    assert (row["policy/q_mean"], row["policy/q_max"]) == (3.5, 7)
    assert row["policy/action_entropy"] == pytest.approx(math.log(4) / 4 + math.log(4 / 3) * 3 / 4)
    # Each of two updates takes the oldest two of three, which are 2 and 1 steps old.
    assert (row["buffer/sample_age"], row["buffer/size"], row["buffer/evictions"]) == (1.5, 2, 2)
    assert diagnostics.take() == {}


def test_dead_units_are_those_that_no_row_makes_fire():
    settings = tiny_dqn_settings(layer_norm=False, normalize_observations=False)
    agent = dqn(settings, vector_spec(), 0, Device())
    (kernel,) = (v for n, v in agent.variables.items() if "online" in n and v.shape == (1, 8))
    kernel.assign([[1, 1, 1, -1, -1, -1, 0, 0]])
    assert agent.examine(np.float32([[1], [2]])) == {"dead_units": 5 / 8}
    assert agent.examine(np.float32([[1], [-2]])) == {"dead_units": 2 / 8}


@pytest.mark.slow
def test_the_gradients_norm_is_that_before_clipping():
    settings = tiny_dqn_settings(layer_norm=False, max_gradient_norm=1.0, normalize_rewards=False)
    agent = dqn(settings, vector_spec(), 0, Device())
    for variable in agent.variables.values():
        variable.assign(0 * variable)
    # Only the last bias matters now: the derivative of (5 - q)^2 at q = 0 is -10.
    metrics = agent.learn(batch(np.zeros((4, 1)), 0, 5.0), np.array([1])).metrics
    assert (metrics["td_error"], metrics["gradient_norm"]) == pytest.approx((5, 10))


@pytest.mark.slow
@pytest.mark.parametrize(("env", "agent"), [("breakout", "dqn"), ("news", "neural_bandit")])
def test_a_run_logs_its_diagnostics(train, env, agent):
    row = train(*tiny(env, agent)).rows("buffer/size")[-1]
    names = {"buffer/evictions", "buffer/sample_age", "learn/gradient_norm", "learn/dead_units"}
    assert names | {"policy/q_mean", "policy/q_max", "policy/action_entropy"} <= row.keys()
    assert all(0 < row[f"time/{phase}"] < 1 for phase in ("env", "act", "sample", "learn"))
