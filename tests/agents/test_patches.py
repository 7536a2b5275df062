import keras
import numpy as np
import pytest
import tensorflow as tf

from rlfw.agents import patches
from rlfw.agents.graphs import Graph
from rlfw.agents.networks import Network
from rlfw.core.specs import ArraySpec, Device, EnvSpec


@pytest.fixture(autouse=True)
def _for_small_frames_too(monkeypatch):
    monkeypatch.setattr(patches, "_LEAST_MULTIPLY_ADDS", 0)


def network(shape, *, distinct, kind="nature", **options):
    env = EnvSpec(observation=ArraySpec(shape, "uint8"), num_actions=4, num_envs=1, frames=True)
    return Network(
        env,
        Device(xla=False, distinct_patches=distinct),
        kind=kind,
        hidden_units=[8],
        head=lambda layers, x: layers.dense("out", x, 4),
        seed=0,
        **options,
    )


def screens(shape, rows=6):
    """A striped background, with two stray pixels in each row."""
    rng = np.random.default_rng(0)
    frames = np.zeros((rows, *shape), np.uint8)
    frames[:, :, ::3] = 87
    for row in frames.reshape(rows, -1):
        row[rng.integers(row.size, size=2)] = rng.integers(256, size=2)
    return frames


def noise(shape, rows=6):
    return np.random.default_rng(0).integers(256, size=(rows, *shape), dtype=np.uint8)


def layer_of(model):
    found = [one for one in model._model.layers if isinstance(one, patches.DistinctPatches)]
    return found[-1] if found else None


def output_and_gradients(model, frames):
    def both(rows):
        with tf.GradientTape() as tape:
            output = model(rows, training=True)
            loss = tf.reduce_sum(tf.sin(output * np.arange(1.0, 5.0, dtype=np.float32)))
        return [output, *tape.gradient(loss, list(model.variables.values()))]

    signature = tf.TensorSpec((None, *frames.shape[1:]), tf.uint8)
    return [one.numpy() for one in Graph(both, signature, device=Device())(frames)]


def with_skip(layers, x):
    first = layers.activation(layers.convolution("first", x, 4, 4, 2), "tanh")
    second = layers.activation(layers.convolution("second", first, 4, 1))
    return layers.convolution("third", first + second, 4, 3, 3)


def with_shared_layer(layers, x):
    x, shared = layers.convolution("first", x, 4, 4, 4), keras.layers.Conv2D(4, 1)
    return shared(layers.convolution("second", shared(x), 4, 2))


CASES = {
    "nature": ((4, 84, 84), {}),
    "uneven sides": ((2, 47, 61), {}),
    "colour": ((2, 42, 42, 3), {"kind": "small"}),
    "tiny": ((4, 21, 26), {"kind": "tiny"}),
    "tiny colour": ((1, 20, 20, 3), {"kind": "tiny"}),
    "norm": ((4, 44, 44), {"convolution_norm": True}),
    "motion": ((4, 44, 44), {"kind": "small", "motion_gain": 4, "frame_mean": 0.2}),
    "a stride of 1": ((3, 9, 9), {"kind": lambda layers, x: layers.convolution("a", x, 4, 3)}),
    "a plugin's skip": ((2, 24, 24), {"kind": with_skip}),
    "a plugin's shared layer": ((2, 24, 24), {"kind": with_shared_layer}),
}


@pytest.mark.slow_except(case=("nature", "motion", "a plugin's skip"))
@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_are_those_of_the_dense_layers(case):
    shape, options = CASES[case]
    dense, distinct = (network(shape, distinct=one, **options) for one in (False, True))
    frames = screens(shape)
    assert layer_of(distinct).remaining_share(frames) < patches._LARGEST_SHARE
    results = (output_and_gradients(model, frames) for model in (distinct, dense))
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.slow
def test_bfloat16_is_as_near_to_float32_as_in_the_dense_layers():
    """A background cell's gradient has thousands of terms, which a sum in bfloat16 would lose."""
    shape = 4, 84, 84
    frames = screens(shape, rows=64)
    exact = output_and_gradients(network(shape, distinct=False), frames)
    halved = [network(shape, distinct=one, precision="mixed_bfloat16") for one in (True, False)]
    assert layer_of(halved[0]).remaining_share(frames) < 0.2
    results = (output_and_gradients(model, frames) for model in halved)
    for distinct, dense, true in zip(*results, exact, strict=True):
        allowed = 1.5 * np.linalg.norm(dense - true) + 0.01 * np.linalg.norm(true)
        assert np.linalg.norm(distinct - true) < allowed


@pytest.mark.parametrize("distinct", [False, True])
def test_in_bfloat16_the_gradients_of_a_large_batch_lose_no_rows(monkeypatch, distinct):
    monkeypatch.setattr(patches, "_LARGEST_SHARE", 10)
    shape, options = (2, 12, 12), {"kind": "tiny", "distinct": distinct}
    halved, exact = (
        output_and_gradients(network(shape, precision=one, **options), screens(shape, rows=2048))
        for one in ("mixed_bfloat16", "float32")
    )
    for found, expected in zip(halved, exact, strict=True):
        assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("normalised", [False, True])
def test_a_tiny_network_looks_for_repeats_only_if_it_is_normalised(monkeypatch, normalised):
    monkeypatch.undo()
    model = network((4, 42, 42), distinct=True, kind="tiny", convolution_norm=normalised)
    assert (layer_of(model) is not None) == normalised


def test_blank_frames_take_one_cell_in_each_layer():
    layer = layer_of(network((4, 84, 84), distinct=True))
    kernels = 8 * 8 * 4 * 32, 4 * 4 * 32 * 64, 3 * 3 * 64 * 64
    dense = 3 * (400 * kernels[0] + 81 * kernels[1] + 49 * kernels[2])
    share = layer.remaining_share(np.zeros((3, 4, 84, 84), np.uint8))
    assert float(share) == pytest.approx(sum(kernels) / dense)


def test_batches_with_a_few_more_distinct_cells_share_their_shapes():
    rows = (tf.range(count)[:, None] for count in (65, 100, 128, 129))
    assert [len(patches._distinct_rows(one)[0]) for one in rows] == [128, 128, 128, 192]


def test_frames_without_repeats_go_through_the_dense_layers(monkeypatch):
    shape = 4, 44, 44
    monkeypatch.setattr(patches, "_convolved", lambda *_, real=patches._convolved: real(*_) + 1)
    dense, spoiled = (network(shape, distinct=one) for one in (False, True))
    np.testing.assert_array_equal(spoiled(noise(shape)), dense(noise(shape)))
    assert not np.allclose(spoiled(screens(shape)), dense(screens(shape)))


@pytest.mark.parametrize("options", [{"kind": "impala"}, {"motion_gain": 4}], ids=str)
def test_padded_convolutions_and_a_frames_own_mean_stay_dense(options):
    assert layer_of(network((2, 40, 40), distinct=True, **options)) is None


def test_a_pass_whose_output_is_not_used_is_dropped():
    model = network((4, 44, 44), distinct=True)
    traced = tf.function(model, autograph=False).get_concrete_function(screens((4, 44, 44)))
    assert [op.type for op in traced.graph.get_operations() if "If" in op.type] == ["StatelessIf"]
