"""What holds for every buffer."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlfw.buffers import frames
from rlfw.core.specs import ArraySpec, Demand
from rlfw.core.types import Transitions
from tests.buffers.naive import NaiveBuffer, play, rows_of, spec_of
from tests.fakes import BUFFERS, assert_same, make_buffer, stored, vector_spec

pytestmark = pytest.mark.parametrize("name", BUFFERS)


@pytest.fixture(autouse=True, scope="module")
def _tiny_chunks():
    """So that short tests fill and free many chunks of frames."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "CHUNK_FRAMES", 4)
        yield


def counting(step, reward=1.0, terminated=False, truncated=False):
    return Transitions(
        observation=np.float32([[step]]),
        action=np.array([0]),
        reward=np.float32([reward]),
        terminated=np.array([terminated]),
        truncated=np.array([truncated]),
        next_observation=np.float32([[step + 1]]),
    )


@pytest.mark.slow_except(name=["deque", "prioritized"])
@given(
    capacity=st.integers(1, 30),
    num_envs=st.integers(1, 3),
    n_step=st.integers(1, 4),
    stack=st.sampled_from([0, 1, 4]),
    compress=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_it_behaves_as_a_naive_list(name, capacity, num_envs, n_step, stack, compress, seed):
    spec, demand = spec_of(num_envs, stack), Demand(schedule=None, n_step=n_step, discount=0.5)
    buffer = make_buffer(name, spec, capacity, demand, compress=compress)
    naive = NaiveBuffer(capacity, num_envs, n_step, discount=0.5)
    rng = np.random.default_rng(seed)
    for transitions in itertools.islice(play(spec, seed), 60):
        buffer.add(transitions)
        naive.add(transitions)
        match rng.choice(
            ["sample", "drain", "clear", "restore", "wait"], p=[0.3, 0.03, 0.02, 0.02, 0.63]
        ):
            case "sample" if naive.items and name == "fifo":
                assert rows_of(buffer.sample(3)) == naive.take(3)
            case "sample" if naive.items:
                assert [row in naive.items for row in rows_of(buffer.sample(8))] == [True] * 8
            case "drain":
                assert rows_of(buffer.drain()) == naive.take(capacity)
            case "clear":
                buffer.clear()
                naive.clear()
            case "restore":
                state = stored(buffer.get_state())
                buffer = make_buffer(name, spec, capacity, demand, compress=compress)
                buffer.set_state(state)
        assert (len(buffer), buffer.dropped) == (len(naive.items), naive.dropped)
    assert rows_of(buffer.drain()) == naive.items


@pytest.mark.parametrize(
    ("ending", "discounts"),
    [("terminated", [0.125, 0, 0, 0]), ("truncated", [0.125, 0.125, 0.25, 0.5])],
)
def test_three_step_returns_of_an_episode_worked_by_hand(name, ending, discounts):
    buffer = make_buffer(name, vector_spec(), 10, Demand(schedule=None, n_step=3, discount=0.5))
    for step, reward in enumerate([1, 2, 4]):
        buffer.add(counting(step, reward))
    buffer.add(counting(3, 8, **{ending: True}))
    buffer.add(counting(0, 100))

    batch = buffer.drain()
    assert batch.observation.ravel().tolist() == [0, 1, 2, 3]
    assert batch.reward.tolist() == [1 + 1 + 1, 2 + 2 + 2, 4 + 4, 8]
    assert batch.next_observation.ravel().tolist() == [3, 4, 4, 4]
    assert batch.discount.tolist() == discounts


def test_stacks_that_share_no_frames_come_back_as_they_were(name):
    spec = spec_of(num_envs=1, stack=3)
    buffer = make_buffer(name, spec, 5)
    pictures = np.random.default_rng(0).integers(256, size=(9, 2, 1, 3, 6, 6), dtype=np.uint8)
    for before, after in pictures:
        buffer.add(dataclasses.replace(counting(0), observation=before, next_observation=after))
    batch = buffer.drain()
    np.testing.assert_array_equal(batch.observation, pictures[-5:, 0, 0])
    np.testing.assert_array_equal(batch.next_observation, pictures[-5:, 1, 0])


@pytest.mark.slow_except(name=["deque"])
def test_a_full_buffer_holds_about_one_frame_per_transition_however_long_it_runs(name):
    spec = spec_of(num_envs=2, stack=4)
    buffer = make_buffer(name, spec, 200, Demand(schedule=None, n_step=3))
    held = []
    for transitions in itertools.islice(play(spec, 0), 1000):
        buffer.add(transitions)
        held.append(buffer.frame_bytes / 36)
    # One step in six starts an episode here, which takes a frame more. One in four is still.
    assert 200 * 0.75 <= min(held[110:]) <= max(held) <= 200 * 1.4


def test_a_snapshot_is_not_changed_by_later_steps(name):
    spec = spec_of(num_envs=1, stack=4)
    buffer = make_buffer(name, spec, 8, Demand(schedule=None, n_step=3))
    steps = play(spec, 0)
    for transitions in itertools.islice(steps, 13):
        buffer.add(transitions)
    snapshot = buffer.get_state()
    copy = stored(snapshot)
    for transitions in itertools.islice(steps, 13):
        buffer.add(transitions)
    assert_same(snapshot, copy)


def test_propensities_arm_features_and_declared_extras_are_stored(name):
    demand = Demand(schedule=None, extras={"value": ArraySpec((2,), "float64")})
    buffer = make_buffer(name, vector_spec(arm_features=3), 4, demand)
    more = {
        "propensity": np.float32([0.25]),
        "arm_features": np.float32([[1, 2, 3]]),
        "extras": {"value": np.array([[0.1, 0.2]])},
    }
    buffer.add(dataclasses.replace(counting(0), **more))
    batch = buffer.sample(1)
    assert_same({field: getattr(batch, field) for field in more}, more)


def test_as_dataset_gives_the_batches_of_sample(name):
    spec = spec_of(num_envs=2, stack=4)
    buffer, twin = make_buffer(name, spec, 50), make_buffer(name, spec, 50)
    for transitions in itertools.islice(play(spec, 0), 10):
        buffer.add(transitions)
        twin.add(transitions)
    batches = list(buffer.as_dataset(6).take(3).prefetch(1).as_numpy_iterator())
    assert len(batches) == 3
    for batch in batches:
        expected = twin.sample(6)
        assert_same(batch, {field: getattr(expected, field) for field in batch})


def test_an_empty_buffer_never_blocks(name):
    buffer = make_buffer(name, spec_of(num_envs=1, stack=4), 4)
    assert buffer.drain().observation.shape == (0, 4, 6, 6)
    assert list(buffer.as_dataset(2)) == []
    with pytest.raises(IndexError, match="empty"):
        buffer.sample(1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"observation": np.zeros((1, 2))},
            r"observation must be float32\[1, 1\], but float64\[1, 2\]",
        ),
        ({"action": np.array([0.5])}, r"action must be int32\[1\], but float64\[1\]"),
        ({"extras": {"value": np.zeros(1)}}, "extras/value"),
    ],
)
def test_a_transition_of_the_wrong_form_is_refused_and_not_stored(name, change, message):
    buffer = make_buffer(name, vector_spec(), 4)
    with pytest.raises(ValueError, match=message):
        buffer.add(dataclasses.replace(counting(0), **change))
    assert len(buffer) == 0


def test_a_still_picture_takes_the_room_of_one_frame(name):
    spec = spec_of(num_envs=1, stack=4)
    buffer, still = make_buffer(name, spec, 8), np.ones((1, 4, 6, 6), np.uint8)
    for _ in range(3):
        buffer.add(dataclasses.replace(counting(0), observation=still, next_observation=still))
    assert buffer.frame_bytes == 36
    np.testing.assert_array_equal(buffer.drain().next_observation, still.repeat(3, axis=0))


def test_the_state_comes_in_pages_that_later_steps_leave_the_same(name, monkeypatch):
    spec = spec_of(num_envs=1, stack=0)
    buffer, steps = make_buffer(name, spec, 10), play(spec, 0)
    monkeypatch.setattr("rlfw.buffers.base._PAGE_BYTES", 4 * buffer._dtype.itemsize)
    states = []
    for count in (13, 4):
        for transitions in itertools.islice(steps, count):
            buffer.add(transitions)
        # A save that fails stops reading in the middle.
        next(entry for entry in buffer.iter_state() if entry[0].startswith("records/"))
        states.append(buffer.get_state())
    assert [state["pages"] for state in states] == [[3, 4, 8, 12], [7, 8, 12, 16]]
    assert_same(states[1]["records/8"], states[0]["records/8"])
    restored = make_buffer(name, spec, 10)
    restored.set_state(states[1])
    assert restored.drain().action.tolist() == buffer.drain().action.tolist() == [*range(7, 17)]
