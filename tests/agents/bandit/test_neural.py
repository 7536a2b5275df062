import numpy as np
import pytest

from rlfw.agents.bandit.exploration import inverse_gap_weighting
from rlfw.agents.bandit.memory import Rows
from rlfw.agents.bandit.neural import NeuralBandit
from rlfw.agents.settings import NeuralBanditSettings
from rlfw.core.specs import Device
from rlfw.core.types import Observation
from rlfw.envs.bandit.settings import SyntheticBanditSettings
from rlfw.envs.bandit.synthetic import SyntheticBandit
from rlfw.runner.loop import Loop
from tests.fakes import BUFFERS, batch, make_buffer, vector_spec

NOW = np.array([0])


def bandit(spec=None, **settings):
    settings = NeuralBanditSettings(**{"hidden_units": (16,), "learning_rate": 0.02, **settings})
    return NeuralBandit(settings, spec or vector_spec(sequential=False), 0, Device())


def test_it_prefers_the_arm_that_pays_to_the_arm_that_was_logged_most():
    agent = bandit()
    rarely = np.arange(1000) % 20 == 0
    agent.learn(batch(np.ones((1000, 1)), action=rarely, reward=np.where(rarely, 1.0, 0.2)), NOW)
    observation = Observation(np.ones((1, 1)))
    np.testing.assert_allclose(agent.scores(observation), [[0.2, 1.0]], atol=0.05)
    assert agent.act(observation, 0).probabilities[0, 1] > 0.95


@pytest.mark.parametrize("name", BUFFERS)
@pytest.mark.parametrize(
    ("day_size", "capacity", "batch_size"), [(1, 100, 64), (7, 3, 2), (30_001, 7000, 64)]
)
def test_every_row_of_a_day_is_trained_on_by_the_days_end(name, day_size, capacity, batch_size):
    settings = SyntheticBanditSettings(day_size=day_size, num_envs=day_size)
    env = SyntheticBandit(settings, seed=0)
    agent = bandit(env.spec, batch_size=batch_size, updates_per_day=10, memory=0)
    buffer = make_buffer(name, env.spec, capacity)
    graph, trained_on = agent.graphs["learn"], set()

    def spy(context, action, reward):
        trained_on.update(row.tobytes() for row in context.reshape(-1, 8))
        return graph(context, action, reward)

    agent.graphs["learn"] = spy
    seen = set()
    loop = Loop(env, buffer, agent, agent._settings.demand(env.spec))
    for tick in loop.run(2 * day_size):
        seen.update(row.tobytes() for row in tick.step.next_observation)
        if tick.step.day_ended:
            assert (trained_on, len(buffer)) == (seen, 0)
    assert (len(seen), agent.rows_learned, buffer.dropped) == (2 * day_size, 2 * day_size, 0)


@pytest.mark.parametrize(("memory", "remembered"), [(100, True), (0, False)])
def test_only_its_memory_keeps_yesterdays_lesson(memory, remembered):
    agent = bandit(memory=memory)
    agent.learn(batch(np.full((100, 1), 1.0), 0, reward=1), NOW)
    agent.learn(batch(np.full((100, 1), 2.0), 0, reward=-1), NOW)
    error = abs(agent.scores(Observation(np.ones((1, 1))))[0, 0] - 1)
    assert (error < 0.3) == remembered


def test_the_memory_keeps_each_arms_latest_rows_in_order():
    rows = Rows(np.arange(7), np.array([1, 0, 0, 2, 0, 2, 2]), np.zeros(7))
    assert rows.latest_per_arm(2).context.tolist() == [0, 2, 4, 5, 6]
    assert rows.latest_per_arm(0).context.tolist() == []


def test_the_first_day_is_uniform():
    probabilities = bandit().act(Observation(np.float32([[1], [-5]])), 0).probabilities
    assert probabilities.tolist() == [[0.5, 0.5]] * 2


def test_inverse_gap_weighting_worked_by_hand_and_with_a_tie():
    probabilities = inverse_gap_weighting(np.array([[1.0, 0.5, 0.0], [1.0, 1.0, 0.0]]), gamma=2)
    np.testing.assert_allclose(
        probabilities, [[1 - 1 / 4 - 1 / 5, 1 / 4, 1 / 5], [2 / 5, 2 / 5, 1 / 5]]
    )
