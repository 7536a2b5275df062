"""A GPU's way of passing arrays, tried on the CPU."""

import numpy as np
import pytest
import tensorflow as tf

from rlfw.agents.graphs import Graph
from rlfw.agents.transfer import pack_inputs
from rlfw.core.specs import Device
from rlfw.storage.run_folder import RunFolder
from tests.fakes import assert_same
from tests.runs import tiny


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(Device, "is_gpu", True)


def test_arrays_of_every_type_go_in_as_one_and_come_back_as_one():
    def echo(named, absent, scale):
        assert absent is None
        return named | {"scaled": named["vector"] * scale}

    rng = np.random.default_rng(0)
    arrays = {
        "mask": rng.random((3, 5)) < 0.5,
        "frames": rng.integers(256, size=(3, 2, 3), dtype=np.uint8),
        "action": np.int32([-1, 0, 2**30]),
        "serial": np.int64([[2**40], [-5], [0]]),
        "vector": np.float32(rng.normal(size=(2, 3))).T,
    }
    signature = {name: tf.TensorSpec((None, *x.shape[1:]), x.dtype) for name, x in arrays.items()}
    graph = Graph(echo, signature, None, tf.TensorSpec([]), device=Device())
    data, _ = graph.upload(arrays, None, np.array(2, np.float32)).args
    assert data.shape == [15 + 18 + 12 + 24 + 24 + 4]
    for rows in (3, 1):
        given = {name: array[:rows] for name, array in arrays.items()}
        expected = given | {"scaled": 2 * given["vector"]}
        assert_same(graph(given, None, np.array(2, np.float32)), expected)


@pytest.mark.parametrize("wrong", [np.zeros((2, 3), np.int32), np.zeros((3, 2), np.float32)])
def test_an_array_of_another_type_or_shape_is_refused_and_not_misread(wrong):
    with pytest.raises(ValueError, match="The graph takes"):
        pack_inputs([wrong], [tf.TensorSpec([None, 3])])


@pytest.mark.slow
@pytest.mark.parametrize(
    "task",
    [
        ("cartpole", "dqn", "agent.target_every=3"),
        ("cartpole", "rainbow"),
        ("gym", "pqn", "env.id=Taxi-v4", "env.max_episode_steps=9"),
        ("cartpole", "ppo", "agent.recurrent=true", "agent.sequence_length=2"),
        ("pendulum", "sac"),
        ("bandit", "neural_bandit"),
    ],
    ids=lambda task: task[1],
)
def test_packing_and_uploading_ahead_change_no_result(task, train, monkeypatch):
    packed = train(*tiny(*task), "run.xla=true")
    monkeypatch.setattr(Device, "is_gpu", False)
    plain = train(*tiny(*task), "run.xla=true")
    assert (packed.status, plain.status) == (0, 0)
    assert packed.summary["updates"] == plain.summary["updates"] > 0
    found, expected = (
        RunFolder(run.folder).checkpoint_store.newest("step", buffer=False).state()
        for run in (packed, plain)
    )
    kernels = [name for name in expected if "kernel" in name]
    assert kernels
    for name in kernels:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4, err_msg=name)


def test_few_rows_are_padded_so_that_xla_compiles_for_few_shapes():
    graph = Graph(lambda x: {"twice": 2 * x}, tf.TensorSpec([None, 1]), device=Device())
    for rows in (1, 2, 3, 15, 16, 17):
        given = np.arange(rows, dtype=np.float32)[:, None]
        assert_same(graph.by_row(given, usual_rows=3), {"twice": 2 * given})
    assert set(graph._unpacking) == {((3, 1),), ((16, 1),), ((32, 1),)}
