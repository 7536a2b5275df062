"""What every bandit agent promises."""

import numpy as np
import pytest
import tensorflow as tf

from rlfw.core.errors import TrainingError, UsageError
from rlfw.core.state import weights_sha256
from rlfw.core.types import Observation
from rlfw.envs.bandit.news import News
from rlfw.envs.bandit.settings import NewsSettings, SyntheticBanditSettings
from rlfw.envs.bandit.synthetic import SyntheticBandit
from tests.agents.bandit.agents import KINDS, OWN, loop_of, make, offer, regret, spec, teach
from tests.fakes import assert_same, stored

MODELS = ["ucb", "linucb", "linear_ts"]


def normals(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@pytest.mark.slow_except(kind=["ucb", "linucb", "linear_ts"])
@pytest.mark.parametrize("kind", KINDS)
def test_it_prefers_the_arm_that_pays_to_the_arm_that_was_logged_most(kind):
    agent, rarely = make(kind), np.arange(1000) % 20 == 0
    for _ in range(4):
        teach(agent, np.ones((1000, 1)), rarely, np.where(rarely, 1.0, 0.2))
    decision = agent.act(Observation(np.ones((1, 1))), 0)
    np.testing.assert_allclose(decision.scores, [[0.2, 1.0]], atol=0.05)
    assert decision.probabilities[0, 1] > 0.95


@pytest.mark.slow_except(kind=["thompson", "linucb", "linear_ts"])
@pytest.mark.parametrize("kind", KINDS)
def test_probabilities_are_true_and_the_same_alone_in_a_batch_and_when_served(kind):
    agent, contexts = make(kind, spec(3, arms=4), floor=0.04), normals(40, 3)
    assert agent.act(Observation(contexts), 0).probabilities.tolist() == [[0.25] * 4] * 40
    teach(agent, contexts[:12], np.arange(12) % 4, contexts[:12, 0])

    together = agent.act(Observation(contexts), 0)
    np.testing.assert_allclose(together.probabilities.sum(axis=1), 1, atol=1e-12)
    assert together.probabilities.min() >= 0.01 - 1e-12
    assert (together.propensity == together.probabilities[range(40), together.action]).all()
    alone, served = agent.act(Observation(contexts[7:8]), 0), agent.serve(tf.constant(contexts))
    for name in ("scores", "probabilities"):
        np.testing.assert_allclose(getattr(alone, name)[0], getattr(together, name)[7], atol=1e-5)
        np.testing.assert_allclose(served[name], getattr(together, name), atol=1e-5)

    drawn = agent.act(Observation(np.repeat(contexts[7:8], 5000, axis=0)), 0).action
    np.testing.assert_allclose(np.bincount(drawn) / 5000, alone.probabilities[0], atol=0.025)


@pytest.mark.slow_except(kind=["linucb", "linear_ts"])
@pytest.mark.parametrize("kind", KINDS)
def test_unused_arms_and_constant_and_collinear_columns_give_finite_scores(kind):
    one_hot = np.eye(3)[np.arange(300) % 3]
    contexts = np.column_stack([one_hot, one_hot, np.zeros(300), np.full(300, 1e4)])
    agent = make(kind, spec(8, arms=3))
    teach(agent, contexts, 0, 1.0)
    decision = agent.act(Observation(contexts[:3]), 0)
    assert np.isfinite(decision.scores).all()
    np.testing.assert_allclose(decision.probabilities.sum(axis=1), 1)


@pytest.mark.slow_except(kind=["squarecb", "linucb", "linear_ts"], features=[2])
@pytest.mark.parametrize("features", [0, 2])
@pytest.mark.parametrize("kind", OWN)
def test_an_unavailable_arm_has_no_probability_and_a_new_one_has_some(kind, features):
    agent = make(kind, spec(2, changing_arms=True, arm_features=features))
    described, action = normals(4, 2)[:, :features], np.arange(200) % 2
    teach(agent, normals(200, 2), 10 + action, action, described[action])
    observation = offer(normals(2, 2), [10, 11, 12, 13], described, [[1, 0, 1, 1], [1, 0, 0, 0]])
    decision = agent.act(observation, 0)
    assert ((decision.probabilities > 0) == observation.arms.available).all()
    np.testing.assert_allclose(decision.probabilities.sum(axis=1), 1)
    assert decision.action[1] == 10

    arms = observation.arms
    given = observation.values, arms.ids, arms.available, *[arms.features] * bool(features)
    served = agent.serve(*map(tf.constant, given))
    np.testing.assert_allclose(served["probabilities"], decision.probabilities, atol=1e-5)
    assert served["action"][1] == 10


@pytest.mark.slow_except(kind=["linucb"])
@pytest.mark.parametrize("kind", ["ucb", "epsilon_greedy", "squarecb", "linucb"])
def test_arms_that_look_alike_share_their_probability(kind):
    agent = make(kind, spec(2, changing_arms=True, arm_features=2))
    teach(agent, normals(50, 2), 0, normals(50), normals(50, 2))
    decision = agent.act(offer(normals(20, 2), range(1, 12), [[0.3, -0.7]] * 11), 0)
    np.testing.assert_allclose(decision.probabilities, 1 / 11, atol=1e-5)


@pytest.mark.slow_except(kind=["linucb", "linear_ts"])
@pytest.mark.parametrize("kind", MODELS)
def test_a_new_arm_is_ranked_by_its_features_before_its_first_row(kind):
    """Readers like the articles whose sign they share."""
    agent = make(kind, spec(changing_arms=True, arm_features=1))
    readers, articles = np.sign(normals(2, 400, 1))
    for day in range(4):
        clicks = (readers == articles)[:, 0]
        teach(agent, readers, 2 * day + (articles[:, 0] > 0), clicks, articles)
    scores = agent.scores(offer([[-1], [1]], [100, 101], [[-1], [1]]))
    np.testing.assert_allclose(scores, np.eye(2), atol=0.1)


@pytest.mark.slow_except(kind=["linucb", "linear_ts"])
@pytest.mark.parametrize("features", [0, 1])
@pytest.mark.parametrize("kind", MODELS)
def test_a_retired_arms_slot_is_reused_clean_and_a_live_arm_keeps_its_weights(kind, features):
    agent = make(kind, spec(changing_arms=True, arm_features=features), max_arms=2)
    context, same = np.ones((400, 1)), np.ones((400, features))
    for _ in range(2):
        teach(agent, context, np.repeat([7, 3], 200), np.repeat([-4, 4], 200), same)
    teach(agent, context[:1], 9, 0, same[:1])
    live, retired, new, unknown = agent.scores(offer([[1]], [3, 7, 9, 11], same[:4]))[0]
    assert (retired, live > 3, abs(new) < 2) == (pytest.approx(unknown), True, True)


@pytest.mark.slow_except(kind=["linucb", "linear_ts"])
@pytest.mark.parametrize("shown", [True, False])
@pytest.mark.parametrize("kind", MODELS)
def test_its_state_stops_growing_and_a_restored_agent_goes_on_exactly(kind, shown):
    def fresh(seed):
        env = News(NewsSettings(day_size=30, show_features=shown), seed)
        memory = {"memory": 90, "updates_per_day": 2} if kind == "ucb" else {}
        return loop_of(make(kind, env.spec, seed, max_arms=25, discount=0.9, **memory), env)

    def size(loop):
        return sum(np.size(value) for value in loop.agent.get_state().values())

    loop, other = fresh(0), fresh(1)
    list(loop.run(5 * 30))
    early = size(loop)
    list(loop.run(20 * 30))
    assert size(loop) == early
    other.restore(stored(loop.get_state()), loop.buffer.get_state())
    assert [tick.step.action.tolist() for tick in other.run(23 * 30)] == [
        tick.step.action.tolist() for tick in loop.run(23 * 30)
    ]
    assert_same(other.agent.get_state(), loop.agent.get_state())


@pytest.mark.slow_except(kind=["linucb"])
@pytest.mark.parametrize("kind", MODELS)
def test_under_drift_discounting_lowers_regret(kind):
    def lost(discount):
        env = SyntheticBandit(SyntheticBanditSettings(drift=0.5), seed=0)
        return regret(make(kind, env.spec, discount=discount), env, 5000)

    assert lost(0.5) < 0.5 * lost(1.0)


@pytest.mark.slow_except(kind=["linucb"])
@pytest.mark.parametrize("kind", MODELS)
def test_on_news_arm_features_lower_regret_by_far(kind):
    def lost(shown):
        env = News(NewsSettings(show_features=shown, context_size=3, article_size=3), seed=0)
        return regret(make(kind, env.spec, alpha=0.1), env, 5000)

    assert lost(True) < 0.5 * lost(False)


@pytest.mark.slow_except(kind=["linucb"])
@pytest.mark.parametrize("kind", ["ucb", "linucb", "tf_linucb"])
def test_a_value_that_is_not_finite_is_refused_and_changes_nothing(kind):
    agent = make(kind)
    before = weights_sha256(agent.weights())
    with pytest.raises(TrainingError, match="nan in a row's reward"):
        teach(agent, [[1], [2]], 0, [1, np.nan])
    with pytest.raises(TrainingError, match="inf in a row's context"):
        agent.act(Observation(np.float32([[np.inf]])), 0)
    with pytest.raises(ValueError, match="Actions go from 0 to 1"):
        teach(agent, [[1]], 2, 1)
    assert (weights_sha256(agent.weights()), agent.rows_learned) == (before, 0)


@pytest.mark.parametrize(
    ("kind", "env", "settings", "message"),
    [
        ("linucb", spec(), {"ridge": 0}, "agent.ridge=0 must be above 0"),
        ("linucb", spec(10_000), {}, "the limit is 100,000,000"),
        ("ucb", spec(1000, arms=10_000), {}, "agent.exploration=squarecb"),
        ("ucb", spec(), {"hidden_units": ()}, "agent.hidden_units is empty"),
        ("linucb", spec(arms=5, changing_arms=True), {"max_arms": 4}, "below the 5 arms"),
        ("tf_linucb", spec(changing_arms=True), {}, "arms come and go"),
    ],
)
def test_what_it_cannot_do_is_refused(kind, env, settings, message):
    with pytest.raises(UsageError, match=message):
        make(kind, env, **settings)
