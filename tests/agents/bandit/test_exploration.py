import numpy as np
import pytest

from rlfw.agents.bandit.exploration import ActionSet, Uncertainty

EVERY = ActionSet(np.arange(3), np.ones((2, 3), bool))
NOT_FIRST = ActionSet(np.arange(3), np.array([[False, True, True]] * 2))
SCORES = np.array([[1.0, 0.5, 0.0], [1.0, 1.0, 0.0]])


def test_inverse_gap_weighting_worked_by_hand_with_a_tie_and_without_the_best_arm():
    expected = [[1 - 1 / 4 - 1 / 5, 1 / 4, 1 / 5], [2 / 5, 2 / 5, 1 / 5]]
    np.testing.assert_allclose(EVERY.inverse_gap(SCORES, gamma=2), expected)
    expected = [[0, 2 / 3, 1 / 3], [0, 3 / 4, 1 / 4]]
    np.testing.assert_allclose(NOT_FIRST.inverse_gap(SCORES, gamma=2), expected)


def test_epsilon_is_spread_over_the_available_arms():
    np.testing.assert_allclose(
        NOT_FIRST.mix_uniform(NOT_FIRST.greedy(SCORES), 0.2)[0], [0, 0.9, 0.1]
    )


@pytest.mark.parametrize(("loadings", "probability"), [([3, 3, 3], 1.0), ([0.5, 0, -99], 0.5)])
def test_an_error_that_all_arms_share_does_not_make_thompson_explore(loadings, probability):
    uncertainty = Uncertainty(np.zeros((2, 3)), np.tile(loadings, (2, 1))[:, :, None].astype(float))
    shares = EVERY.thompson(SCORES, uncertainty, alpha=1, samples=4000, seed=0)
    assert shares[0, 0] == pytest.approx(probability, abs=0.03)
