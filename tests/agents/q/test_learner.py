import numpy as np
import pytest

from rlfw.agents.q.family import dqn
from rlfw.core.specs import Device
from rlfw.core.state import section
from rlfw.core.types import Observation
from tests.fakes import assert_same, batch, tiny_dqn_settings, vector_spec

STATES = Observation(np.eye(2, dtype=np.float32))


def agent(seed=0, xla=False, **settings):
    return dqn(tiny_dqn_settings(**settings), vector_spec(2), seed, Device(xla=xla))


def chain(repeats):
    """In state 0, action 1 leads to state 1, where action 0 pays 1. All else ends with nothing."""
    return batch(
        observation=np.tile(STATES.values[[0, 0, 1, 1]], (repeats, 1)),
        action=[0, 1, 0, 1] * repeats,
        reward=[0, 0, 1, 0] * repeats,
        discount=[0, 0.9, 0, 0] * repeats,
        next_observation=STATES.values[[1] * 4 * repeats],
    )


@pytest.mark.parametrize(
    "switches",
    [
        {"double": False, "loss": "huber", "xla": None},
        {"double": True, "dueling": True, "loss": "squared"},
        {"optimizer": "rmsprop", "optimizer_epsilon": 0.01},
    ],
)
def test_it_learns_the_values_of_a_two_state_chain(switches):
    learner = agent(
        learning_rate=0.01, decay_steps=1000, layer_norm=False, target_every=100, **switches
    )
    learner.learn(chain(1000), np.arange(1000))
    np.testing.assert_allclose(learner.q_values(STATES), [[0, 0.9], [1, 0]], atol=0.03)


def test_the_target_is_the_online_network_as_it_was_at_the_last_multiple():
    learner = agent(target_every=10)
    first = learner.weights()
    learner.learn(chain(2), np.array([4, 8]))
    assert_same(section("target", learner.get_state()), first)
    before_sync = learner.weights()
    learner.learn(chain(2), np.array([12, 16]))
    assert_same(section("target", learner.get_state()), before_sync)
    assert (before_sync["actions/bias"] != first["actions/bias"]).any()


def test_a_burst_equals_its_updates_made_one_at_a_time():
    settings = {"target_every": 10, "decay_to": 0.0, "decay_steps": 40}
    together, apart = agent(**settings), agent(**settings)
    steps = np.arange(4, 36, 4)
    learned = together.learn(chain(len(steps)), steps)
    for step in steps:
        apart.learn(chain(1), np.array([step]))
    for name, weight in together.weights().items():
        np.testing.assert_allclose(weight, apart.weights()[name], atol=1e-6)
    assert (learned.updates, together.target_syncs, apart.target_syncs) == (8, 3, 3)
    assert learned.metrics["learning_rate"] == pytest.approx(
        together._settings.learning_rate * 8 / 40
    )
    assert learned.priorities.shape == (32,)


@pytest.mark.parametrize(("step", "epsilon"), [(0, 1.0), (50, 0.6), (100, 0.2), (10**6, 0.2)])
def test_actions_are_drawn_with_the_scheduled_epsilon(step, epsilon):
    learner = agent(epsilon_end=0.2, epsilon_steps=100)
    observation = Observation(np.ones((4000, 2), np.float32))
    decision = learner.act(observation, step)
    greedy = decision.action == learner.q_values(observation).argmax(axis=1)
    assert greedy.mean() == pytest.approx(1 - epsilon / 2, abs=0.03)
    np.testing.assert_allclose(decision.propensity, np.where(greedy, 1 - epsilon / 2, epsilon / 2))


def test_the_network_runs_even_when_every_action_is_random():
    learner = agent(epsilon_start=1.0)
    graph, calls = learner.graphs["act"], []
    learner.graphs["act"] = lambda values: calls.append(values) or graph(values)
    learner.act(STATES, 0)
    assert len(calls) == 1


def test_dueling_values_average_to_the_state_value():
    learner = agent(dueling=True, hidden_units=())
    weights = learner.weights()
    value = STATES.values @ weights["value/kernel"] + weights["value/bias"]
    np.testing.assert_allclose(learner.q_values(STATES).mean(axis=1), value[:, 0], atol=1e-6)
