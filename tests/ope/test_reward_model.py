import numpy as np
import pytest

from rlfw.ope.reward_model import RewardModel


def log(rows=600, features=3, arms=4, slots=1, noise=0.0):
    """A linear log, and every arm's true reward."""
    rng = np.random.default_rng(0)
    context = rng.normal(size=(rows, features)).astype(np.float32)
    arm = rng.integers(arms, size=rows)
    slot = (arm + rng.integers(2, size=rows)) % slots
    truth = context @ rng.normal(size=(features, arms)) + rng.normal(size=arms) + slot[:, None]
    reward = truth[np.arange(rows), arm] + noise * rng.normal(size=rows)
    return context, arm, slot, reward, truth


def predict(context, arm, slot, reward, *, arms=4, slots=1, chunk=10**6):
    row, model = np.arange(len(arm)), RewardModel(context.shape[1], arms, slots)
    for start in range(0, len(row), chunk):
        model.add(*(one[start : start + chunk] for one in (row, context, arm, slot, reward)))
    return model.predict(row, context, slot)


@pytest.mark.parametrize("slots", [1, 3])
def test_linear_rewards_are_recovered_even_where_slots_go_with_arms(slots):
    *columns, truth = log(slots=slots)
    np.testing.assert_allclose(predict(*columns, slots=slots), truth, atol=0.02)


def test_a_prediction_never_uses_its_own_reward():
    context, arm, slot, reward, _ = log(rows=30, noise=1)
    before = predict(context, arm, slot, reward)
    for row in range(30):
        after = predict(context, arm, slot, reward + 1e6 * (np.arange(30) == row))
        np.testing.assert_array_equal(after[row], before[row])
        assert not np.allclose(after, before)


def test_a_constant_added_to_the_rewards_is_added_to_the_predictions():
    context, arm, slot, reward, _ = log(noise=1)
    moved = predict(context, arm, slot, reward + 1e9)
    np.testing.assert_allclose(moved - 1e9, predict(context, arm, slot, reward), atol=1e-5)


@pytest.mark.parametrize("chunk", [1, 7])
def test_chunks_do_not_matter(chunk):
    columns = log(rows=200, features=70, slots=2, noise=1)[:4]
    whole = predict(*columns, slots=2)
    np.testing.assert_allclose(predict(*columns, slots=2, chunk=chunk), whole, atol=1e-8)


def test_rare_clicks_that_follow_nothing_add_under_a_hundredth_to_the_error():
    context, arm, slot, _, _ = log(rows=10_000, features=60, arms=34)
    clicks = np.random.default_rng(1).random(10_000) < 0.005
    assert predict(context, arm, slot, clicks, arms=34).var() < 0.01 * clicks.var()


def test_wild_and_constant_columns_and_unplayed_arms_give_tame_predictions():
    context, arm, slot, reward, _ = log(features=5, noise=1)
    context[0, 0], context[:, 1], context[:, 2] = 1e6, 0, 1
    assert np.abs(predict(context, arm, slot, reward, arms=50)).max() < 3 * np.abs(reward).max()


@pytest.mark.parametrize(("rows", "features"), [(1, 1), (2, 0), (5, 20_000)])
def test_a_few_equal_rewards_are_predicted_for_every_arm(rows, features):
    context, arm, slot, _, _ = log(rows, features)
    predictions = predict(context, arm, slot, np.full(rows, 7.0), arms=9, slots=500)
    np.testing.assert_array_equal(predictions, np.full((rows, 9), 7.0))


def test_rows_after_the_first_prediction_are_refused():
    context, arm, slot, reward, _ = log(rows=3)
    model = RewardModel(3, 4, 1)
    model.predict(np.arange(3), context, slot)
    with pytest.raises(RuntimeError, match="after its first prediction"):
        model.add(np.arange(3), context, arm, slot, reward)
