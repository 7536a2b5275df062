"""What is particular to one buffer."""

import itertools
import logging

import numpy as np
import pytest

from rlfw.buffers import uniform
from rlfw.buffers.frames import FrameStore, frame_bytes_per_step
from rlfw.core.specs import Demand
from rlfw.envs.atari import AtariEnv
from rlfw.envs.settings import AtariSettings
from tests.buffers.naive import play, spec_of
from tests.fakes import act, assert_same, make_buffer, stored

SPEC = spec_of(num_envs=2, stack=4)
needs_tf_agents = pytest.mark.skipif(uniform._TFUniformReplayBuffer is None, reason="no TF-Agents")


def filled(name, capacity, steps, **options):
    buffer = make_buffer(name, SPEC, capacity, **options)
    for transitions in itertools.islice(play(SPEC, 0), steps):
        buffer.add(transitions)
    return buffer


@pytest.mark.parametrize("tf_agents", [True, False])
@pytest.mark.parametrize("block_rows", [5, 256])
def test_uniform_and_deque_give_the_same_batches_and_state(tf_agents, block_rows, monkeypatch):
    monkeypatch.setattr(uniform, "_BLOCK_ROWS", block_rows)
    if not tf_agents:
        monkeypatch.setattr(uniform, "_TFUniformReplayBuffer", None)
    demand = Demand(schedule=None, n_step=2, discount=0.9)
    ours, plain = (make_buffer(name, SPEC, 37, demand, seed=3) for name in ("uniform", "deque"))
    for step, transitions in enumerate(itertools.islice(play(SPEC, 0), 700)):
        ours.add(transitions)
        plain.add(transitions)
        if len(plain) and not 50 < step < 650:
            assert_same(ours.sample(5), plain.sample(5))
    assert_same(ours.get_state(), plain.get_state())


def test_uniform_says_when_it_uses_the_plain_ring(monkeypatch, caplog):
    monkeypatch.setattr(uniform, "_TFUniformReplayBuffer", None)
    with caplog.at_level(logging.INFO, "rlfw"):
        make_buffer("uniform", SPEC, 4)
    assert "plain ring" in caplog.text


@needs_tf_agents
def test_tf_agents_own_methods_see_what_uniform_stored():
    buffer = filled("uniform", capacity=8, steps=4)
    records = buffer.get_state()["records/0"]
    theirs = buffer._storage.buffer
    assert int(theirs.num_frames()) == 8
    row = next(iter(theirs.as_dataset()))[0].numpy().tobytes()
    assert row in [record.tobytes() for record in records]


@pytest.mark.parametrize("name", ["uniform", "deque"])
def test_every_transition_is_equally_likely_after_the_buffer_wraps(name):
    actions = filled(name, capacity=10, steps=13).sample(10_000).action
    values, counts = np.unique(actions, return_counts=True)
    assert values.tolist() == list(range(16, 26))
    assert counts.tolist() == pytest.approx([1000] * 10, abs=120)


@pytest.mark.parametrize("name", ["uniform", "deque"])
def test_a_restored_buffer_draws_the_same_batches(name):
    buffer, restored = filled(name, capacity=10, steps=13), make_buffer(name, SPEC, 10, seed=9)
    buffer.sample(3)
    restored.set_state(stored(buffer.get_state()))
    assert_same(restored.sample(20), buffer.sample(20))


def test_peek_reads_by_age():
    assert filled("deque", capacity=10, steps=13).peek(0, -1).action.tolist() == [16, 25]


def test_fifo_drops_and_counts_the_oldest_and_its_dataset_ends():
    buffer = filled("fifo", capacity=5, steps=4)
    assert buffer.dropped == 3
    assert [batch["action"].numpy().tolist() for batch in buffer.as_dataset(2)] == [
        [3, 4],
        [5, 6],
        [7],
    ]


def test_real_frames_compress_tenfold_without_loss():
    env = AtariEnv(AtariSettings(num_envs=1), seed=0)
    store = FrameStore(env.spec.observation, compress=True)
    stacks = [act(env, step % 4).next_observation[0] for step in range(50)]
    numbers = [store.add_stack(stacks[0])]
    for stack in stacks[1:]:
        numbers.append(store.add_frame(stack[-1], after=numbers[-1]))
    np.testing.assert_array_equal(store.stacks(np.array(numbers)), stacks)
    assert store.nbytes < store.count * 84 * 84 / 10


@pytest.mark.slow
def test_the_estimate_for_compressed_frames_covers_a_game_that_starts_plain():
    env = AtariEnv(AtariSettings(game="riverraid", num_envs=1), seed=1)
    store = FrameStore(env.spec.observation, compress=True)
    for action in np.random.default_rng(1).integers(18, size=500):
        store.add_frame(act(env, action).next_observation[0, -1], after=None)
    assert 1 < frame_bytes_per_step(env, compress=True) / (store.nbytes / 500) < 2
