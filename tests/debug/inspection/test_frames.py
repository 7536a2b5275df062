import numpy as np
import pytest

from rlfw.buffers import base
from tests.buffers.naive import spec_of
from tests.debug.inspection.saved import faults, filled, info_of, inspected, played, step
from tests.fakes import stored

SPEC = spec_of(num_envs=1, stack=3)
CROSSING = {"stacks": (1, "position 3: its observation has frames of the episode before")}


def _stack(*shades):
    return np.array([np.full((6, 6), shade, np.uint8) for shade in shades])


def _two_episodes(opening, **end):
    """The first one shows frames 1 to 4."""
    stacks = [_stack(1, 1, 1), _stack(1, 1, 2), _stack(1, 2, 3), _stack(2, 3, 4)]
    steps = [step(*stacks[:2]), step(*stacks[1:3]), step(*stacks[2:], **end)]
    steps.append(step(_stack(*opening), _stack(*opening[1:], 9)))
    return stored(filled(SPEC, steps, compress=True).get_state())


@pytest.mark.parametrize(
    ("n_step", "compress", "stack"), [(1, False, 4), (3, True, 4), (2, True, 1)]
)
def test_a_wrapped_buffer_is_sound_and_shows_the_stacks_that_it_would_give(
    n_step, compress, stack, monkeypatch
):
    monkeypatch.setattr(base, "_PAGE_BYTES", 2000)
    spec = spec_of(num_envs=3, stack=stack)
    buffer = played(spec, 1100, capacity=1200, n_step=n_step, compress=compress)
    state = stored(buffer.get_state())
    assert len(state["pages"]) > 10
    assert 0 not in state["frames/store/chunks"]
    summary = inspected(state, info_of(spec, 1200, n_step))
    assert (summary.size, faults(summary), len(summary.samples)) == (1200, {}, 16)
    assert summary.bytes["frames"] == buffer.frame_bytes
    for sample in summary.samples:
        batch = buffer.peek(sample.position)
        assert (sample.action, sample.values["reward"]) == (batch.action[0], batch.reward[0])
        for name, picture in sample.pictures.items():
            np.testing.assert_array_equal(picture, getattr(batch, name)[0])


@pytest.mark.parametrize(
    ("opening", "end", "lives", "expected"),
    [
        ((5, 5, 5), "terminated", False, {}),
        ((0, 0, 5), "terminated", False, {}),
        ((3, 4, 5), "terminated", False, CROSSING),
        ((2, 3, 4), "terminated", False, CROSSING),
        ((2, 3, 4), "terminated", True, {}),
        ((2, 3, 4), "truncated", True, CROSSING),
    ],
)
def test_a_stack_may_not_outlast_its_episode(opening, end, lives, expected):
    info = info_of(SPEC, terminal_on_life_loss=lives)
    assert faults(inspected(_two_episodes(opening, **{end: True}), info)) == expected


def test_a_link_into_the_episode_before_is_found():
    state = _two_episodes((5, 5, 5), terminated=True)
    state["frames/store/0/gaps"][4] = 1
    assert faults(inspected(state, info_of(SPEC))) == CROSSING


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("frames/store/count", 5, (1, "position 3: it needs frame 5")),
        ("frames/store/chunks", [], (4, "position 0: it needs frame 0")),
    ],
)
def test_a_frame_that_is_gone_is_named(name, value, expected):
    summary = inspected(_two_episodes((5, 5, 5), terminated=True) | {name: value}, info_of(SPEC))
    assert faults(summary) == {"frames_stored": expected}
    assert summary.samples[3].pictures["next_observation"] is None


def test_a_frame_that_does_not_decode_is_named():
    state = _two_episodes((5, 5, 5), terminated=True)
    state["frames/store/0/data"][state["frames/store/0/spans"][2, 0]] ^= 1
    summary = inspected(state, info_of(SPEC))
    assert faults(summary) == {"frames_decode": (1, "frame 2")}
    assert summary.samples[2].pictures["observation"] is None


def test_a_screen_that_never_changes_is_remarked_on_and_crosses_nothing():
    still = _stack(1, 1, 1)
    steps = (step(still, still, n % 2, reward=1, truncated=n % 10 == 9) for n in range(60))
    summary = inspected(stored(filled(SPEC, steps).get_state()), info_of(SPEC))
    assert ([one.code for one in summary.remarks], faults(summary)) == (["same_observation"], {})
