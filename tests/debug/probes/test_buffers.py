import dataclasses

import numpy as np
import pytest

import rlfw
from rlfw.core.types import Transitions
from tests.fakes import BUFFERS, assert_same, make_buffer, vector_spec


def step(reward):
    return Transitions(
        observation=np.float32([[reward]]),
        action=np.int32([0]),
        reward=np.float32([reward]),
        next_observation=np.float32([[reward + 1]]),
        terminated=np.array([False]),
        truncated=np.array([False]),
    )


def filled(name, *probe, **options):
    """Rewards 0 to 5 have passed through a capacity of 4."""
    buffer = make_buffer(name, vector_spec(), 4)
    if probe:
        rlfw.probe(buffer, *probe, **options)
    for reward in range(6):
        buffer.add(step(reward))
    return buffer


def dumped(folder, place):
    files = sorted(folder.glob(f"probes/{place}_*.npz"))
    return [reward for file in files for reward in np.load(file)["reward"].tolist()]


@pytest.mark.parametrize("name", BUFFERS)
def test_each_place_sees_the_rows_that_pass_it(name, tmp_path):
    buffer = filled(name, "reward != 3", at=["add", "evict", "clear"], do="dump")
    buffer.clear()
    assert dumped(tmp_path, "add") == [0, 1, 2, 4, 5]
    assert dumped(tmp_path, "evict") == [0, 1]
    assert dumped(tmp_path, "clear") == [2, 4, 5]


@pytest.mark.parametrize("name", BUFFERS)
def test_a_probe_sees_what_is_sampled_and_changes_none_of_it(name, tmp_path):
    probed, plain = filled(name, "true", at="sample", do="dump"), filled(name)
    batch = probed.sample(3)
    assert_same(batch, plain.sample(3))
    assert dumped(tmp_path, "sample") == batch.reward.tolist()
    assert_same(probed.get_state(), plain.get_state())


def test_a_drain_is_both_a_sample_and_a_clear(tmp_path):
    filled("deque", "reward > 3", at=["sample", "clear"], do="dump").drain()
    assert dumped(tmp_path, "sample") == dumped(tmp_path, "clear") == [4, 5]


def test_size_is_that_before_the_add_and_step_counts_rows_from_one():
    with pytest.raises(rlfw.ProbeError, match=r"^probe matched at add, step 4: size == 3$"):
        filled("deque", "size == 3", do="raise")


@pytest.mark.parametrize("probe", [(), ("reward > 9",)])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"observation": np.zeros((1, 2), "f4")},
            "observation must be float32[1, 1], but float32[1, 2]",
        ),
        ({"action": np.float32([0.5])}, "action must be int32[1], but float32[1] came"),
        ({"reward": np.float32([1, 2])}, "reward must be float32[1], but float32[2] came"),
    ],
)
def test_an_item_of_the_wrong_shape_or_type_is_refused_at_add(change, message, probe):
    buffer = filled("uniform", *probe)
    before = buffer.get_state()
    with pytest.raises(ValueError, match="The buffer refuses this item") as refusal:
        buffer.add(dataclasses.replace(step(0), **change))
    assert message in str(refusal.value)
    assert_same(buffer.get_state(), before)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": "ad"}, "Did you mean add?"),
        ({"do": "stop"}, "do='stop' is not a choice"),
        ({"when": lambda item: True}, "when must be text"),
        ({"when": "score > 0"}, "when, position 1: score is not a field"),
    ],
)
def test_a_mistaken_probe_is_refused_as_it_is_set(options, message):
    with pytest.raises(rlfw.UsageError) as refusal:
        rlfw.probe(filled("deque"), **options)
    assert message in str(refusal.value)


def test_what_cannot_be_probed_is_named():
    with pytest.raises(rlfw.UsageError, match="A list cannot be probed"):
        rlfw.probe([])
