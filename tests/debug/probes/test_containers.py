from collections import namedtuple

import numpy as np
import pytest
import tensorflow as tf

import rlfw
from rlfw.core.tf_agents_import import importing_tf_agents
from tests.debug.probes.test_buffers import dumped

Item = namedtuple("Item", ["observation", "reward"])
SPEC = Item(tf.TensorSpec([2]), tf.TensorSpec([]))


def replay():
    with importing_tf_agents():
        from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer

    return TFUniformReplayBuffer(SPEC, batch_size=1, max_length=4)


def fill(buffer):
    """Rewards 0 to 5, in one graph."""

    @tf.function
    def collect():
        for reward in tf.range(6.0):
            buffer.add_batch(Item(tf.fill([1, 2], reward), reward[None]))

    collect()
    return buffer


def test_a_replay_buffer_shows_what_is_added_evicted_and_cleared_inside_a_graph(tmp_path):
    buffer = fill(rlfw.probe(replay(), "reward != 3", at=["add", "evict", "clear"], do="dump"))
    tf.function(lambda: buffer.clear() and None)()
    assert dumped(tmp_path, "add") == [0, 1, 2, 4, 5]
    assert dumped(tmp_path, "evict") == [0, 1]
    assert sorted(dumped(tmp_path, "clear")) == [2, 4, 5]
    assert buffer.num_frames() == 0


@pytest.mark.parametrize(
    "options", [{}, {"num_steps": 2}, {"num_steps": 2, "single_deterministic_pass": True}]
)
def test_a_replay_buffer_shows_what_its_dataset_samples(options, tmp_path):
    buffer = fill(rlfw.probe(replay(), at="sample", do="dump"))
    size = 1 if options.get("single_deterministic_pass") else 3
    item, _ = next(iter(buffer.as_dataset(sample_batch_size=size, **options).take(1).prefetch(1)))
    assert np.load(tmp_path / "probes/sample_1.npz")["reward"].tolist() == (
        item.reward.numpy().ravel().tolist()
    )


def test_a_method_that_a_driver_already_holds_is_probed_too():
    buffer = replay()
    observer = buffer.add_batch
    rlfw.probe(buffer, "observation[1] == 2 and size == 0", do="raise")
    with pytest.raises(rlfw.ProbeError, match="probe matched at add, step 1: observation"):
        observer(Item(tf.constant([[1.0, 2.0]]), tf.zeros(1)))


@pytest.mark.parametrize("wrap", [lambda call: call, tf.function], ids=["eager", "graph"])
@pytest.mark.parametrize(
    ("item", "message"),
    [
        (
            Item(tf.zeros([1, 3]), tf.zeros(1)),
            r"observation must be float32\[1, 2\], but float32\[1, 3\]",
        ),
        (
            Item(tf.zeros([1, 2]), tf.zeros(1, "int32")),
            r"reward must be float32\[1\], but int32\[1\]",
        ),
        ({"observation": tf.zeros([1, 2])}, "The buffer stores reward, but the item lacks it"),
        ({"score": tf.zeros(1)}, "The item has score, which the buffer does not store"),
    ],
)
def test_a_replay_buffer_refuses_an_item_of_the_wrong_shape_or_type(item, message, wrap):
    buffer = rlfw.probe(replay(), "false")
    with pytest.raises(Exception, match=message):
        wrap(lambda: buffer.add_batch(item) and None)()
    assert buffer.num_frames() == 0


def test_a_queue_shows_what_goes_in_and_out_inside_a_graph(tmp_path):
    queue = tf.queue.FIFOQueue(8, ["float32", "int32"], [[], [2]], names=["reward", "cell"])
    rlfw.probe(queue, "reward > 0", at=["add", "sample"], do="dump")

    @tf.function
    def through():
        queue.enqueue({"reward": 1.0, "cell": [0, 0]})
        queue.enqueue_many({"reward": [0.0, 2.0, 3.0], "cell": tf.zeros([3, 2], "int32")})
        return queue.dequeue()["reward"], queue.dequeue_many(2)["reward"]

    first, more = through()
    assert (first, more.numpy().tolist()) == (1, [0, 2])
    assert (dumped(tmp_path, "add"), dumped(tmp_path, "sample")) == ([1, 2, 3], [1, 2])


def test_the_tensors_of_a_queue_without_names_are_numbered(capsys):
    queue = rlfw.probe(tf.queue.FIFOQueue(8, ["float32", "string"]), "item_0 > 1")
    queue.enqueue((1.0, "a"))
    queue.enqueue((2.0, "b"))
    assert capsys.readouterr().out == "probe at add, step 2: item_0=2 item_1=b'b'\n"
    with pytest.raises(ValueError, match="stores 2 tensors an item, but 1 came"):
        queue.enqueue(1.0)


@pytest.mark.parametrize("batch", [None, 4])
def test_a_dataset_is_probed_between_a_map_and_a_prefetch_and_gives_the_same(batch, tmp_path):
    dataset = tf.data.Dataset.range(8).map(lambda n: {"n": n, "reward": n * n})
    dataset = dataset.batch(batch) if batch else dataset
    probed = rlfw.probe(dataset, "n % 3 == 2", do="dump").prefetch(2)
    total = tf.function(lambda: probed.reduce(np.int64(0), lambda s, x: s + tf.reduce_sum(x["n"])))
    assert total() == 28
    assert probed.element_spec == dataset.element_spec
    assert sorted(file.name for file in (tmp_path / "probes").iterdir()) == [
        "sample_3.npz",
        "sample_6.npz",
    ]
    assert dumped(tmp_path, "sample") == [4, 25]


PAIRS = tf.data.Dataset.from_tensor_slices({"x": [[0.0, 9.0]] * 2, "y": [[1.0, 1.0]] * 2})


@pytest.mark.parametrize(
    ("dataset", "shape"),
    [
        (PAIRS, (1, 2)),
        (PAIRS.batch(2).prefetch(1), (2, 2)),
        (PAIRS.batch(2).unbatch(), (1, 2)),
        (PAIRS.map(lambda pair: {"x": pair["x"][0]}).batch(2, drop_remainder=True), (2,)),
        (tf.data.Dataset.range(3, 4).map(lambda n: {"x": tf.range(n)}), (1, 3)),
        (tf.data.Dataset.from_tensors({"x": tf.zeros([3, 2]), "reward": tf.zeros(3)}), (3, 2)),
    ],
)
def test_a_datasets_rows_are_told_from_its_steps_and_shapes(dataset, shape):
    list(rlfw.probe(dataset, do="dump"))
    assert np.load("probes/sample_1.npz")["x"].shape == shape


def test_a_dump_keeps_any_name_and_type():
    list(rlfw.probe(tf.data.Dataset.from_tensors({"file": tf.ones([], "bfloat16")}), do="dump"))
    assert np.load("probes/sample_1.npz")["file"].tolist() == [1]


def test_raise_inside_a_dataset_stops_it_at_the_match_with_the_line():
    elements = iter(rlfw.probe(tf.data.Dataset.range(9), "item == 2", do="raise").prefetch(1))
    assert [next(elements), next(elements)] == [0, 1]
    with pytest.raises(tf.errors.OpError, match="probe matched at sample, step 3: item == 2"):
        next(elements)


def test_a_place_that_a_container_lacks_is_refused():
    with pytest.raises(rlfw.UsageError, match=r"A dataset has no add\. Probe it at sample"):
        rlfw.probe(tf.data.Dataset.range(3), at="add")


@pytest.mark.slow
def test_a_graph_gains_a_check_only_where_a_probe_is_set():
    def checks(buffer):
        item = Item(tf.zeros([1, 2]), tf.zeros(1))
        graph = tf.function(lambda: buffer.add_batch(item) and None).get_concrete_function().graph
        return [op.name for op in graph.get_operations() if "PyFunc" in op.type]

    assert checks(rlfw.probe(replay())) == ["probe_at_add"]
    assert checks(rlfw.probe(replay(), at="sample")) == checks(replay()) == []
