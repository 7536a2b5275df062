import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from rlfw.core.types import Observation
from rlfw.envs.bandit.settings import SyntheticBanditSettings
from rlfw.envs.bandit.synthetic import SyntheticBandit
from tests.agents.bandit.agents import loop_of, make, offer, spec, teach

RNG = np.random.default_rng(0)
CONTEXTS, REWARDS = RNG.standard_normal((60, 2), np.float32), RNG.standard_normal(60, np.float32)
ARTICLES = RNG.standard_normal((13, 2), np.float32)
# Three arms at a time are live, and each six rows one gives way to the next.
ACTIONS = np.arange(60) // 6 + np.arange(60) % 3


def taught(env, cuts=(), **settings):
    agent = make("linucb", env, **settings)
    for day in np.split(np.arange(60), sorted(cuts)):
        arms = ARTICLES[ACTIONS[day], : env.arm_features]
        teach(agent, CONTEXTS[day], ACTIONS[day], REWARDS[day], arms)
    return agent


def test_linucb_worked_by_hand():
    """With no context, an arm's mean is sum / (rows + ridge), and its width 1 / sqrt(the same)."""

    def decision(alpha):
        agent = make("linucb", alpha=alpha, floor=1e-9)
        teach(agent, np.zeros((3, 1)), 0, [1, 1, 0])
        return agent.act(Observation(np.zeros((1, 1))), 0)

    np.testing.assert_allclose(decision(1).scores, [[0.5, 0]])
    # The bounds are 0.5 + alpha / 2 and alpha.
    first = [decision(alpha).probabilities[0, 0] for alpha in (0.9, 1, 1.1)]
    np.testing.assert_allclose(first, [1, 0.5, 0], atol=1e-8)


def test_a_large_reward_that_all_arms_share_makes_no_tie():
    agent = make("linucb")
    teach(agent, np.zeros((2, 1)), [0, 1], [4e6, 4e6 + 1])
    assert agent.act(Observation(np.zeros((1, 1))), 0).probabilities[0, 1] > 0.999
    assert agent.serve(tf.zeros((1, 1)))["greedy_action"] == [1]


def test_thompson_tells_apart_new_arms_whose_ids_share_a_remainder():
    agent = make("linear_ts", spec(changing_arms=True), samples=4000)
    teach(agent, [[0]], 0, 0)
    decision = agent.act(offer([[0]], [1000, 1002, 1509]), 0)
    np.testing.assert_allclose(decision.probabilities, 1 / 3, atol=0.07)


def test_thompson_takes_an_arm_with_its_posterior_probability_of_being_best():
    """N(0.5, 1/4) beats N(0, 1) with probability Phi(0.5 / sqrt(1.25))."""
    agent = make("linear_ts", samples=10_000, alpha=1)
    teach(agent, np.zeros((3, 1)), 0, [1, 1, 0])
    probability = agent.act(Observation(np.zeros((1, 1))), 0).probabilities[0, 0]
    assert probability == pytest.approx(0.6726, abs=0.015)


@pytest.mark.slow_except(features=[2])
@pytest.mark.parametrize("features", [0, 2])
@given(cuts=st.sets(st.integers(1, 59)))
def test_any_split_into_days_gives_the_same_model(features, cuts):
    env = spec(2, changing_arms=True, arm_features=features)
    observation = offer(CONTEXTS[:5], range(13), ARTICLES[:, :features])
    whole, split = (taught(env, one).act(observation, 0) for one in ((), cuts))
    np.testing.assert_allclose(split.scores, whole.scores, atol=1e-12)
    np.testing.assert_allclose(split.probabilities, whole.probabilities)


def test_with_few_slots_the_shared_model_is_still_one_regression_with_every_arms_intercept():
    def design(context, arm):
        return np.r_[np.outer([*context.tolist(), 1], [*ARTICLES[arm], 1]).flat, np.eye(13)[arm]]

    rows = np.array([design(*pair) for pair in zip(CONTEXTS, ACTIONS, strict=True)])
    covariance = np.linalg.inv(rows.T @ rows + 2 * np.eye(22))
    live = np.arange(9, 13)
    asked = np.array([design(CONTEXTS[0], arm) for arm in live])

    env = spec(2, changing_arms=True, arm_features=2)
    agent = taught(env, range(6, 60, 6), max_arms=3, ridge=2, alpha=1)
    mean, uncertainty = agent._regression.predict(asked[None, :, :9], agent._slots.find(live))
    np.testing.assert_allclose(mean[0], asked @ covariance @ rows.T @ REWARDS)
    joint = np.diag(uncertainty.own[0] ** 2) + uncertainty.shared[0] @ uncertainty.shared[0].T
    np.testing.assert_allclose(joint, asked @ covariance @ asked.T)
    np.testing.assert_allclose(agent.scores(offer(CONTEXTS[:1], live, ARTICLES[live])), mean)


def test_discounting_shrinks_the_rows_and_never_the_ridge():
    agent = make("linucb", discount=0.5, ridge=2, alpha=1)
    teach(agent, np.zeros((8, 1)), 0, 1)
    teach(agent, np.zeros((1, 1)), 1, 0)
    assert agent.scores(Observation(np.zeros((1, 1))))[0, 0] == pytest.approx(4 / (4 + 2))
    for _ in range(100):
        teach(agent, np.zeros((1, 1)), 1, 0)
    _, uncertainty = agent._regression.predict(np.array([[0, 1.0]]), np.array([0]))
    assert uncertainty.own[0, 0] == pytest.approx(2**-0.5)


def test_a_day_is_discounted_once_however_often_the_buffer_fills():
    env = SyntheticBandit(SyntheticBanditSettings(day_size=10), seed=0)
    agent = make("linucb", env.spec, discount=0.5)
    list(loop_of(agent, env, capacity=3).run(30))
    assert agent.weights()["gram"][:, -1, -1].sum() == 10 + 5 + 2.5


def test_huge_collinear_columns_give_finite_scores():
    contexts = np.repeat(CONTEXTS[:, :1] * 1e12, 4, axis=1)
    agent = make("linucb", spec(4))
    teach(agent, contexts, 0, CONTEXTS[:, 0])
    np.testing.assert_allclose(agent.scores(Observation(contexts))[:, 0], CONTEXTS[:, 0], atol=1e-3)
