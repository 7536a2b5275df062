import dataclasses

import numpy as np
import pytest

from rlfw.debug.inspection.buffer import SavedBuffer, inspect_memory
from rlfw.debug.inspection.findings import RunInfo, Spread
from rlfw.debug.inspection.recording import rows_to_show
from rlfw.debug.inspection.statistics import RunningMoments
from tests.debug.inspection.saved import faults, filled, info_of, inspected, step, walk
from tests.fakes import stored, vector_spec


def test_statistics_are_those_worked_by_hand():
    summary = inspected(walk([0, 4, -2, 2], ends=[2]))
    statistics = summary.statistics
    assert (summary.size, summary.capacity, faults(summary)) == (4, 100, {})
    assert statistics.rewards == Spread(mean=1, deviation=5**0.5, low=-2, high=4)
    assert (statistics.positive_rewards, statistics.negative_rewards) == (2, 1)
    assert [(use.count, use.mean_reward) for use in statistics.actions] == [(2, -1), (2, 3)]
    assert (summary.age.newest, summary.age.mean, summary.age.oldest) == (0, 1.5, 3)
    assert (summary.episodes.terminated, summary.episodes.truncated) == (1, 0)
    assert summary.bytes["records"] == 4 * (6 * 4 + 2)


def test_moments_of_pages_are_those_of_the_whole():
    moments = RunningMoments()
    for page in ([1e9 + 1, np.nan], [], [1e9 + 3, 1e9 + 5, 1e9 + 7]):
        moments.add(np.array(page))
    assert (moments.spread().mean, moments.spread().deviation) == pytest.approx((1e9 + 4, 5**0.5))


def test_returns_are_those_logged_in_the_steps_that_the_buffer_holds(tmp_path):
    line = '{{"step": {}, "train/return": {}, "train/length": 2}}\n'.format
    (metrics := tmp_path / "m").write_text(line(6, 9) + line(7, 1) + line(10, 3) + line(11, 9)[:30])
    saved = SavedBuffer(walk([0] * 4), info_of(vector_spec()))
    episodes = saved.inspect(10, 0, metrics).episodes
    assert (episodes.logged, episodes.returns.mean, episodes.lengths.high) == (2, 2, 2)


@pytest.mark.parametrize(
    ("field", "row", "value", "code", "words"),
    [
        ("reward", 1, np.nan, "finite", "reward is nan"),
        ("observation", 3, np.inf, "finite", "observation is inf"),
        ("next_observation", 0, -np.inf, "finite", "next_observation is -inf"),
        ("action", 1, 2, "action", "action is 2, of 0 to 1"),
        ("action", 1, -1, "action", "action is -1, of 0 to 1"),
        ("discount", 1, 1.5, "discount", "discount is 1.5"),
        ("discount", 1, np.nan, "discount", "discount is nan"),
        ("discount", 1, 0, "discount", "discount is 0 without a termination"),
        ("discount", 2, 0.5, "discount", "discount is 0.5 at a termination"),
        ("propensity", 1, 0, "propensity", "propensity is 0"),
        ("propensity", 1, 1.25, "propensity", "propensity is 1.25"),
    ],
)
def test_a_bad_value_is_named_with_its_place(field, row, value, code, words):
    state = walk([0] * 4, ends=[2])
    state["records/0"][field][row] = value
    assert faults(inspected(state)) == {code: (1, f"position {row}: {words}")}


def test_the_first_fault_is_named_and_shown_and_the_rest_are_counted():
    state = walk([0] * 90)
    state["records/0"]["observation"][[70, 80]] = np.nan
    state["records/0"]["reward"][3] = np.inf
    summary = inspected(state)
    assert faults(summary) == {"finite": (3, "position 3: reward is inf")}
    assert 3 in [sample.position for sample in summary.samples]


def test_an_agent_whose_discount_is_zero_breaks_nothing():
    assert not faults(inspected(walk([0] * 4, discount=0), info_of(vector_spec(), discount=0)))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda state: {"added": 5}, "records/0 has 4 records in place of 5"),
        (lambda state: {"pages": [0, 4], "added": 6}, "records/4 has 0 records in place of 2"),
        (lambda state: {"records/0": np.zeros(4)}, "records/0 has 0 records in place of 4"),
        (lambda state: {"dropped": -1}, "dropped is -1"),
        (lambda state: {"windows/open": state["records/0"]}, "4 open n-step windows, of at most 0"),
    ],
)
def test_counts_must_agree_with_the_pages(change, words):
    state = walk([0] * 4)
    assert faults(inspected(state | change(state))) == {"counts": (1, words)}


def test_a_buffer_may_not_pass_its_capacity():
    summary = inspected(walk([0] * 4), info_of(vector_spec(), capacity=3))
    assert faults(summary) == {"counts": (1, "4 records in a capacity of 3")}


def _codes(state, info=None):
    return [note.code for note in inspected(state, info).remarks]


def test_what_is_odd_is_said_in_words():
    healthy = walk([1] * 60, ends=[9])
    assert _codes(healthy) == []
    assert _codes(walk([0] * 60, ends=[9])) == ["no_reward"]
    assert _codes(walk([1] * 60)) == ["same_reward", "no_ending"]
    assert _codes(walk([1] * 60, ends=[9], actions=[1])) == ["one_action"]
    assert _codes(healthy, info_of(vector_spec(num_actions=3))) == ["unused_actions"]
    assert _codes(healthy | {"ranks/tree": np.ones(3)}) == ["unread"]
    assert _codes(walk([])) == ["empty"]
    flat = {"buffer/positions": [0, 1], "buffer/scores": np.array([[1.0, 2.0]] * 2)}
    info = dataclasses.replace(info_of(vector_spec()), recorded=flat)
    assert _codes(healthy, info) == ["same_scores"]
    records = healthy["records/0"]
    records["next_observation"] = records["observation"]
    assert _codes(healthy) == ["no_movement"]
    records["observation"] = 7
    assert _codes(healthy) == ["same_observation"]


def test_a_row_that_a_prioritized_buffer_could_never_draw_is_named():
    state = walk([0, 1, 2]) | {"priorities/masses": np.array([1.0, 0.0, 2.0])}
    assert faults(inspected(state)) == {"priority": (1, "position 1: its mass is 0")}


def test_inputs_that_never_change_are_named():
    spec = vector_spec(size=3)
    steps = (step([5.0, n, 0], [5.0, n + 1, 0], n % 2, n, n == 9) for n in range(60))
    (note,) = inspected(stored(filled(spec, steps).get_state()), info_of(spec)).remarks
    assert note.message == "These inputs never change: observation[0], observation[2]."


def test_the_chosen_rows_are_spread_out_with_a_reward_and_an_end():
    reward, ended = np.arange(151) == 33, np.arange(151) == 34
    spread = set(range(0, 151, 10)) - {30, 40}
    assert rows_to_show(151, [(0, reward, ended)]) == sorted({33, 34, *spread})
    assert rows_to_show(2, [(0, np.ones(2), np.ones(2, bool))]) == [0, 1]
    assert rows_to_show(0, []) == []


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, {}),
        ({"weight": np.array([1, -2.0])}, {"weight": (1, "position 1: weight is -2")}),
        ({"error": np.array([np.nan, 0])}, {"finite": (1, "position 0: error is nan")}),
        ({"reward": np.ones(1)}, {"counts": (1, "reward has 1 rows of 2")}),
    ],
)
def test_a_bandits_memory_is_checked(change, expected):
    memory = {name: np.ones(2) for name in ("reward", "weight", "error")}
    memory |= {"context": np.eye(2), "action": np.arange(2), "arm_features": np.empty((2, 0))}
    memory |= {"day": np.array([3, 7])}
    summary = inspect_memory(memory | change, RunInfo(config={}), today=8)
    assert faults(summary) == expected
    assert (summary.age.newest, summary.age.oldest) == (1, 5)
