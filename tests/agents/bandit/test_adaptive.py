"""Drift, outliers, the rewards' scale, many arms, and contexts that change their form."""

import numpy as np
import pytest
import tensorflow as tf

from rlfw.agents.bandit import linear
from rlfw.core.extensions import FeatureMap
from rlfw.core.types import Observation
from tests.agents.bandit.agents import make, offer, spec, teach

KINDS = pytest.mark.parametrize(
    "kind", ["linucb", pytest.param("squarecb", marks=pytest.mark.slow)]
)
BLANK = Observation(np.zeros((1, 1), np.float32))


def discounts(agent, rates_by_day, rows=2000):
    rng, found = np.random.default_rng(0), []
    for rates in rates_by_day:
        action = rng.integers(2, size=rows)
        reward = rng.random(rows) < np.take(rates, action)
        found.append(teach(agent, rng.normal(size=(rows, 1)), action, reward).metrics["discount"])
    return found


@KINDS
def test_it_forgets_nothing_until_the_arms_change_places_and_then_at_once(kind):
    agent = make(kind)
    found = discounts(agent, [(0.2, 0.05)] * 10 + [(0.05, 0.2)] * 2)
    assert found[:10] == [1] * 10
    assert found[10] < 0.1
    np.testing.assert_allclose(agent.scores(BLANK), [[0.05, 0.2]], atol=0.04)


def test_it_follows_a_change_that_no_single_day_shows():
    agent = make("linucb")
    discounts(agent, [(rate, 0.3) for rate in np.linspace(0.1, 0.5, 150)], rows=200)
    assert agent.scores(BLANK)[0, 0] == pytest.approx(0.5, abs=0.08)  # The mean of all is 0.3.


def orders(rates, rows=20_000):
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=rows)
    return action, (rng.random(rows) < np.take(rates, action)) * rng.uniform(10, 30, rows)


@KINDS
@pytest.mark.parametrize("sign", [1, -1])
def test_one_huge_reward_counts_for_all_arms_and_the_mean_stays(kind, sign):
    action, reward = orders((0.04, 0.02))
    reward[np.flatnonzero((action == 1) & (reward > 0))[0]] = 10_000
    teach(agent := make(kind), np.zeros((len(action), 1)), action, sign * reward)
    scores = sign * agent.scores(BLANK)[0]
    assert scores[0] > 1.3 * scores[1]
    assert scores.mean() == pytest.approx(reward.mean(), rel=0.15)


@KINDS
def test_an_arm_whose_huge_rewards_keep_coming_wins(kind):
    action, reward = orders((0.08, 0.04))
    reward[np.flatnonzero((action == 1) & (reward > 0))[::20]] = 2000
    teach(agent := make(kind), np.zeros((len(action), 1)), action, reward)
    means = [reward[action == arm].mean() for arm in range(2)]
    np.testing.assert_allclose(agent.scores(BLANK)[0], means, rtol=0.2)


@pytest.mark.parametrize("kind", ["linucb", "linear_ts"])
def test_a_linear_agent_explores_alike_whatever_the_rewards_scale_and_level(kind):
    rng = np.random.default_rng(0)
    contexts, action, reward = rng.normal(size=(60, 1)), np.arange(60) % 2, rng.normal(size=60)
    found = []
    for scaled in (reward, 0.01 * reward, 1000 + 50 * reward):
        teach(agent := make(kind, spec(arms=3)), contexts, action, scaled)
        found.append(agent.act(Observation(np.float32(contexts)), 0).probabilities)
    np.testing.assert_allclose(found[1:], [found[0]] * 2, atol=0.01)


@pytest.mark.parametrize("kind", ["linucb", "linear_ts"])
@pytest.mark.parametrize("arm_features", [0, 2])
def test_many_arms_get_the_probabilities_that_few_would(monkeypatch, kind, arm_features):
    rng = np.random.default_rng(0)
    agent = make(kind, spec(3, 12, changing_arms=True, arm_features=arm_features))
    arms, action = rng.normal(size=(12, arm_features)), rng.integers(10, size=80)
    teach(agent, rng.normal(size=(80, 3)), action, rng.normal(size=80), arms[action])
    rows = offer(rng.normal(size=(20, 3)), range(12), arms, rng.random((20, 12)) < 0.8)
    few = agent.act(rows, 0)
    monkeypatch.setattr(linear, "_MANY_ARMS", 2)
    many = agent.act(rows, 0)
    np.testing.assert_allclose(many.scores, few.scores, atol=1e-12)
    np.testing.assert_allclose(many.probabilities, few.probabilities, atol=1e-12)


@pytest.mark.parametrize("arm_features", [0, 2])
def test_a_linear_agent_inherits_the_sums_that_new_contexts_would_have_given(arm_features):
    rng = np.random.default_rng(0)
    old, arms, action = (
        rng.normal(size=(50, 2)),
        rng.normal(size=(50, arm_features)),
        np.arange(50) % 2,
    )
    features = FeatureMap(np.array([1, -1, 0]), np.array([3.0, 1, 1]), np.array([-2.0, 0, 0]))
    new = np.column_stack([3 * old[:, 1] - 2, np.zeros(50), old[:, 0]])
    before, heir, taught = (make("linucb", spec(n, arm_features=arm_features)) for n in (2, 3, 3))
    for agent, contexts in ((before, old), (taught, new)):
        teach(agent, contexts, action, old[:, 0], arms)
    heir.inherit(before.get_state(), features)
    for name, sums in taught.weights().items():
        np.testing.assert_allclose(heir.weights()[name], sums, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "more", "arm_features"), [(3, 2, 0), (120, 20, 2), (130, 5, 0)])
def test_a_network_scores_as_before_when_contexts_gain_entries(size, more, arm_features):
    rng = np.random.default_rng(0)
    contexts, arms, action = (
        rng.normal(size=(64, size)),
        rng.normal(size=(2, arm_features)),
        np.arange(64) % 2,
    )
    before, heir = (make("ucb", spec(n, arm_features=arm_features)) for n in (size, size + more))
    teach(before, contexts, action, contexts[:, 0], arms[action])
    source = np.append(np.full(more, -1), np.arange(size))
    heir.inherit(
        before.get_state(), FeatureMap(source, np.ones(len(source)), np.zeros(len(source)))
    )
    wider = offer(np.pad(contexts, [(0, 0), (more, 0)]), [0, 1], arms)
    np.testing.assert_allclose(
        heir.scores(wider), before.scores(offer(contexts, [0, 1], arms)), atol=1e-4
    )


def test_an_export_draws_its_action_with_the_probability_that_it_gives():
    teach(
        agent := make("linucb", floor=0.5), np.zeros((20, 1)), np.arange(20) % 2, np.arange(20) % 2
    )
    answer = {name: one.numpy() for name, one in agent.serve(tf.zeros((20_000, 1))).items()}
    assert np.mean(answer["action"]) == pytest.approx(0.75, abs=0.02)
    np.testing.assert_allclose(answer["propensity"], 0.25 + 0.5 * answer["action"])
    assert answer["greedy_action"].all()


def test_a_restored_agent_scores_faded_outliers_exactly_as_before():
    action, reward = orders((0.04, 0.02))
    reward[np.flatnonzero(reward)[::100]] = 10_000
    agent, restored = (make("linucb", discount=0.5) for _ in range(2))
    for _ in range(2):
        teach(agent, np.zeros((len(action), 1)), action, reward)
    restored.set_state(agent.get_state())
    np.testing.assert_array_equal(restored.scores(BLANK), agent.scores(BLANK))
