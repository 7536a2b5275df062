"""The news and the wheel."""

import numpy as np
import pytest

from rlfw.core.errors import UsageError
from rlfw.envs.bandit.news import News
from rlfw.envs.bandit.settings import NewsSettings, WheelSettings
from rlfw.envs.bandit.wheel import Wheel
from tests.fakes import act, assert_same, stored


def news(seed=0, **settings):
    return News(NewsSettings(**settings), seed)


def take(env, choose=np.argmax):
    """Takes the available arm that `choose` picks by the expected rewards."""
    offer = env.upcoming()
    arms = offer.observation.arms
    rows = zip(offer.expected, arms.available, strict=True)
    return act(env, *(arms.ids[offered][choose(rates[offered])] for rates, offered in rows))


def test_the_oldest_articles_give_way_each_day_and_the_rest_keep_their_features():
    env = news(num_arms=5, new_per_day=2, day_size=3)
    first = env.observe().arms
    take(env)
    second = env.observe().arms
    assert (first.ids.tolist(), second.ids.tolist()) == ([0, 1, 2, 3, 4], [2, 3, 4, 5, 6])
    assert_same(second.features[:3], first.features[2:])
    assert_same(env.spawn(5).observe().arms.features, second.features)


def test_clicks_come_at_the_expected_rate_and_regret_counts_available_articles_only():
    env = news(day_size=20_000, num_envs=20_000, already_read=0.5)
    offer = env.upcoming()
    rates = np.ma.array(offer.expected, mask=~offer.observation.arms.available)
    step = take(env)
    assert set(step.reward) == {0, 1}
    assert step.reward.mean() == pytest.approx(rates.max(axis=1).mean(), abs=0.01)
    assert step.regret.agent == 0
    assert step.regret.uniform == pytest.approx(np.sum(rates.max(axis=1) - rates.mean(axis=1)))
    assert rates.count() / rates.size == pytest.approx(0.5, abs=0.01)


def test_hiding_the_features_changes_nothing_else():
    shown, hidden = news(), news(show_features=False)
    assert (hidden.spec.arm_features, hidden.observe().arms.features) == (0, None)
    assert_same(take(hidden, np.argmin), take(shown, np.argmin))


def test_each_reader_has_an_article_and_no_other_can_be_chosen():
    env = news(already_read=1)
    arms = env.observe().arms
    assert (arms.available.sum(axis=1) == 1).all()
    for wrong in (arms.ids[~arms.available[0]][0], 999):
        with pytest.raises(ValueError, match=f"Arm {wrong} was chosen, but is not available"):
            act(env, wrong)


def test_more_new_articles_than_live_ones_are_refused():
    with pytest.raises(UsageError, match=r"env\.new_per_day=10 is above env\.num_arms=5"):
        news(num_arms=5)


def test_restored_news_goes_on_exactly():
    env, restored = (news(seed, drift=1, num_envs=100) for seed in (1, 2))
    for _ in range(4):
        take(env)
    restored.set_state(stored(env.get_state()))
    assert_same(take(restored), take(env))


def test_the_wheel_has_a_safe_arm_and_a_prize_in_each_quadrants_rim():
    offer = Wheel(WheelSettings(delta=0.8, day_size=5000, num_envs=5000), 0).upcoming()
    points = offer.observation.values
    rim = np.linalg.norm(points, axis=1) > 0.8
    assert rim.mean() == pytest.approx(1 - 0.8**2, abs=0.02)
    assert np.unique(offer.expected[~rim], axis=0).tolist() == [[1.2, 1, 1, 1, 1]]
    assert np.unique(np.sort(offer.expected[rim]), axis=0).tolist() == [[1, 1, 1, 1.2, 50]]
    prizes = np.unique(np.c_[points[rim] > 0, offer.expected[rim].argmax(axis=1)], axis=0)
    assert prizes.tolist() == [[0, 0, 4], [0, 1, 3], [1, 0, 2], [1, 1, 1]]
    assert (offer.rewards - offer.expected).std() == pytest.approx(0.01, rel=0.05)
