import numpy as np
import pytest

from rlfw.agents.bandit.base import Rows
from rlfw.agents.bandit.memory import ReplayMemory


def thinned(seed, limit=50, discount=1.0):
    """Ten days of 40 rows, of which each twentieth is badly predicted."""
    memory, rng = ReplayMemory(1, 0), np.random.default_rng(seed)
    for number in np.arange(400).reshape(10, 40):
        memory.discount(discount)
        memory.append(Rows(number[:, None], number, np.empty((40, 0)), number))
        memory.error[-40:] = np.where(number % 20, 0.01, 1)
        memory.subsample(limit, rng)
    return memory


def test_it_keeps_whole_rows_up_to_its_limit_and_the_surprising_ones_first():
    rows = thinned(0, limit=80).rows
    assert rows.action.tolist() == rows.context[:, 0].tolist() == rows.reward.tolist()
    assert len(set(rows.action)) == 80
    assert set(range(0, 400, 20)) < set(rows.action)


@pytest.mark.parametrize("discount", [1.0, 0.7])
def test_its_weighted_sums_are_those_of_the_whole_discounted_history(discount):
    number = np.arange(400)
    weight = discount ** (9 - number // 40)
    memories = [thinned(seed, discount=discount) for seed in range(200)]
    sums = np.mean([[one.weight.sum(), one.weight @ one.rows.reward] for one in memories], axis=0)
    np.testing.assert_allclose(sums, [weight.sum(), weight @ number], rtol=0.02)


def test_rows_that_have_faded_to_nothing_go_first():
    assert set(range(360, 400)) < set(thinned(0, discount=1e-200).rows.action)
