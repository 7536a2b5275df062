import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlfw.buffers.sum_tree import SumTree
from rlfw.core.specs import Demand, Sampling
from rlfw.core.types import Learned
from rlfw.training.trainer import Trainer
from tests.buffers.test_buffers import counting
from tests.fakes import CounterEnv, Listener, assert_same, make_buffer, stored, vector_spec


@given(size=st.sampled_from([1, 2, 32, 33, 1024, 1500]), seed=st.integers(0, 99))
def test_the_tree_finds_what_a_running_sum_does(size, seed):
    rng, tree, masses = np.random.default_rng(seed), SumTree(size), np.zeros(size)
    for _ in range(5):
        slots, new = rng.integers(size, size=40), rng.integers(0, 5, 40).astype(float)
        new[-1] = 1
        tree.set(slots, new)
        masses[slots] = new
    shares = rng.random(100)
    naive = np.searchsorted(masses.cumsum(), shares * masses.sum(), side="right")
    assert (tree.total, tree.find(shares).tolist()) == (masses.sum(), naive.tolist())


def test_after_a_million_updates_the_root_is_the_sum_of_the_leaves_and_no_empty_slot_is_found():
    rng, tree, used = np.random.default_rng(0), SumTree(5000), np.arange(100, 3000)
    for _ in range(1000):
        tree.set(rng.choice(used, 1000), 10 ** rng.uniform(-9, 9, 1000))
    tree.set(used, 1e-9)
    assert tree.total == pytest.approx(2900e-9, rel=1e-12)
    assert tree.find(np.array([0, np.nextafter(1, 0), 1])).tolist() == [100, 2999, 2999]


def holding(priorities, capacity=10, **settings):
    """Observation n has serial n."""
    buffer = make_buffer("prioritized", vector_spec(), capacity, **settings)
    for step in range(len(priorities)):
        buffer.add(counting(step))
    buffer.prioritize(np.arange(len(priorities)), np.array(priorities, float))
    return buffer


def shares(buffer):
    drawn = buffer.sample(20_000).observation.ravel().astype(int)
    return pytest.approx(np.bincount(drawn) / len(drawn), abs=0.015)


def test_rows_are_drawn_by_their_priority_to_the_exponent():
    assert shares(holding([1, 4, 25])) == [1 / 8, 2 / 8, 5 / 8]
    assert shares(holding([1, 4, 25], exponent=0)) == [1 / 3] * 3


def test_the_newest_row_gets_the_largest_priority_so_far_and_an_evicted_one_none():
    buffer = holding([16, 1, 4], capacity=3)
    buffer.add(counting(3))
    buffer.prioritize(np.array([0, 1]), np.array([1e6, np.nan]))
    assert shares(buffer) == [0, 1 / 7, 2 / 7, 4 / 7]


def test_a_row_with_nothing_to_teach_can_still_be_drawn():
    assert shares(holding([0, 0])) == [0.5, 0.5]


@pytest.mark.parametrize(("steps", "importance"), [(10**9, 0.4), (6, 0.7), (1, 1.0)])
def test_weights_undo_a_share_of_the_bias_that_rises_to_all(steps, importance):
    batch = holding([1, 4, 25], importance_steps=steps).sample(100)
    assert (batch.serial == batch.observation.ravel()).all()
    assert batch.weight == pytest.approx(np.array([1, 2, 5])[batch.serial] ** -importance)


def test_that_share_goes_on_rising_after_a_resume_without_the_buffer():
    class Stateless(Listener):
        def get_state(self):
            return {}

        def set_state(self, state):
            assert not state

    def made():
        env, demand = CounterEnv(99), Demand(schedule=Sampling(batch_size=1, starts=99))
        buffer = make_buffer("prioritized", env.spec, 20, demand, importance_steps=12)
        return Trainer(env, buffer, Stateless(), demand)

    first, second, third = made(), made(), made()
    list(first.run(10))
    second.restore(first.get_state(), None)
    list(second.run(12))
    third.restore(second.get_state(), stored(second.buffer.get_state()))
    third.buffer.prioritize(np.arange(2), np.array([1.0, 4.0]))
    assert set(third.buffer.sample(50).weight) == {1, 0.5}


def test_a_wrapped_buffer_draws_the_same_after_a_restore():
    buffer, restored = holding(range(1, 26)), holding([9, 9])
    restored.set_state(stored(buffer.get_state()))
    for one in (buffer, restored):
        one.add(counting(25))
    assert_same(restored.sample(50), buffer.sample(50))


def test_the_loop_hands_an_agents_priorities_to_the_buffer():
    class Picky(Listener):
        def learn(self, batch, steps):
            return Learned(len(steps), priorities=1.0 * (batch.observation == 3))

    env, demand = CounterEnv(99), Demand(schedule=Sampling(batch_size=64, starts=5))
    loop = Trainer(
        env, make_buffer("prioritized", env.spec, 20, demand, exponent=2), Picky(), demand
    )
    list(loop.run(10))
    assert set(loop.buffer.sample(50).observation.ravel()) == {3, 9}
