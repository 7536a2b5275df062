import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from rlfw.agents.q import family, settings
from rlfw.core.errors import TrainingError, UsageError
from rlfw.core.specs import Device
from rlfw.core.types import Observation
from rlfw.plugin import Errors, td_error
from tests.fakes import batch, tiny_dqn_settings, vector_spec

SPEC, PLAIN = vector_spec(masked=True), Device(xla=False)
SETTINGS = {
    "dqn": settings.DQNSettings,
    "qr_dqn": settings.QRDQNSettings,
    "rainbow": settings.RainbowSettings,
    "munchausen": settings.MunchausenSettings,
}


def rows_that_reach_a_masked_prize(copies):
    """State 0 leads to state 1, where action 1 pays 1 but is masked on that way in."""
    columns = [[0], [0], [1], [1]], [0, 1, 0, 1], [0, 0, 0, 1], [0.9, 0.9, 0, 0], [[1]] * 4
    rows = dataclasses.replace(
        batch(*columns),
        action_mask=np.ones((4, 2), bool),
        next_action_mask=np.array([[True, False]] * 4),
    )
    return rows.take(np.tile(np.arange(4), copies))


@pytest.mark.slow_except(name=["dqn", "rainbow"])
@pytest.mark.parametrize("name", SETTINGS)
def test_no_target_bootstraps_from_a_masked_action(name):
    small = {"hidden_units": (16,), "batch_size": 4, "learning_rate": 0.02, "target_every": 100}
    chosen = SETTINGS[name](**small, noisy=False, n_step=1, discount=0.9)
    agent = getattr(family, name)(chosen, SPEC, 0, PLAIN)
    agent.learn(rows_that_reach_a_masked_prize(600), np.arange(600))
    best = agent.q_values(Observation(np.float32([[0], [1]]))).max(axis=1)
    # With the prize in its target, state 0 would be worth 0.9. Munchausen's gaps lower it.
    assert (best[0] < 0.15, best[1]) == (True, pytest.approx(1, abs=0.15))


@pytest.mark.parametrize("rule", [None, lambda settings, q, step: np.full(q.shape, 0.25)])
def test_exploration_spreads_over_the_allowed_actions_alone(rule):
    spec = vector_spec(num_actions=4, masked=True)
    agent = family.dqn(tiny_dqn_settings(), spec, 0, PLAIN, exploration=rule)
    seen = Observation(np.zeros((1, 1)), action_mask=np.array([[False, True, False, True]]))
    assert agent.act(seen, 0).probabilities.tolist() == [[0, 0.5, 0, 0.5]]


def test_a_loss_cannot_ask_about_an_observation_whose_mask_is_unknown():
    def loss(settings, online, target, batch):
        return target(batch.observation_t + 1)

    with pytest.raises(UsageError, match="whose masks are known"):
        family.dqn(tiny_dqn_settings(), SPEC, 0, PLAIN, loss=loss)


@pytest.mark.parametrize("weighted", [True, False])
def test_a_loss_that_averages_over_actions_leaves_the_masked_ones_out_or_stops_the_run(weighted):
    def expected_sarsa(settings, online, target, batch):
        weights = online.allowed(batch.observation_t) if weighted else tf.ones((4, 2))
        total = tf.reduce_sum(weights * target(batch.observation_t), axis=1)
        value_t = total / tf.reduce_sum(weights, axis=1)
        goal = batch.reward_t + batch.discount_t * value_t
        error = td_error(online(batch.observation_tm1), batch.action_tm1, goal)
        return Errors(error**2, error)

    chosen = settings.DQNSettings(hidden_units=(4,), batch_size=4)
    agent = family.dqn(chosen, SPEC, 0, PLAIN, loss=expected_sarsa)
    if weighted:
        assert agent.learn(rows_that_reach_a_masked_prize(1), np.arange(1)).metrics["td_error"] < 5
    else:
        with pytest.raises(TrainingError, match=r"online\.allowed"):
            agent.learn(rows_that_reach_a_masked_prize(1), np.arange(1))


def test_a_masked_action_is_not_taken_where_all_others_cost_billions():
    agent = family.dqn(settings.DQNSettings(hidden_units=(4,), batch_size=4), SPEC, 0, PLAIN)
    rows = rows_that_reach_a_masked_prize(300)
    agent.learn(dataclasses.replace(rows, reward=rows.reward - 1e12), np.arange(300))
    seen = Observation(np.zeros((2, 1)), action_mask=np.eye(2, dtype=bool))
    assert agent.q_values(seen).max() < -1e10
    assert agent.policy(0)(seen).action.tolist() == [0, 1]
