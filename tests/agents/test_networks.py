import keras
import numpy as np
import pytest
import tensorflow as tf

from rlfw.agents import layers
from rlfw.agents.graphs import Graph
from rlfw.agents.layers import with_sliced_pooling
from rlfw.agents.networks import Network
from rlfw.config import gin_bridge
from rlfw.core.specs import ArraySpec, Device, EnvSpec
from tests.runs import COMPOSER


def network(shape, kind="auto", seed=0):
    env = EnvSpec(observation=ArraySpec(shape, "uint8"), num_actions=4, num_envs=1, frames=True)
    return Network(
        env,
        Device(),
        kind=kind,
        hidden_units=[512],
        head=lambda make, x: make.dense("out", x, 4),
        seed=seed,
    )


def test_the_nature_network_has_the_papers_layers():
    kernels = [
        tuple(v.shape) for name, v in network((4, 84, 84)).variables.items() if "kernel" in name
    ]
    assert kernels == [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (3136, 512), (512, 4)]


def test_first_weights_follow_the_seed():
    a, b, c = (
        network((1, 4, 4), "mlp", seed).variables["out/kernel"].numpy() for seed in (1, 1, 2)
    )
    assert (a == b).all()
    assert (a != c).any()


@pytest.mark.parametrize("shape", [(2, 3, 5, 4), (2, 3, 5, 4, 3)])
def test_frames_become_channels_scaled_to_one(shape):
    frames = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    expected = np.moveaxis(frames, 1, 3).reshape(2, 5, 4, -1) / 255
    np.testing.assert_allclose(
        layers.FrameInput(Device())(tf.constant(frames)), expected, rtol=1e-6
    )


def test_a_wide_layer_has_the_gradients_of_a_plain_one(monkeypatch):
    frames = tf.constant(
        np.random.default_rng(0).integers(256, size=(3, 2, 20, 20), dtype=np.uint8)
    )

    def gradients(wide_from):
        monkeypatch.setattr(layers, "_WIDE_KERNEL", wide_from)
        model = network((2, 20, 20), "small")
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(frames, training=True) ** 2)
        return tape.gradient(loss, list(model.variables.values()))

    for wide, plain in zip(gradients(1), gradients(10**9), strict=True):
        np.testing.assert_allclose(wide, plain, atol=1e-6)


def test_layer_norm_standardises_each_row_and_then_scales_and_shifts_it():
    layer = layers.LayerNorm(Device())
    layer.build((None, 2))
    layer.gamma.assign([2, 3])
    layer.beta.assign([0, 10])
    np.testing.assert_allclose(layer(tf.constant([[1.0, 5], [9, 3]])), [[-2, 13], [2, 7]], 1e-5)


def test_the_impala_network_has_fifteen_convolutions_and_ends_at_11_by_11():
    variables = network((4, 84, 84), "impala").variables
    kernels = [tuple(v.shape) for name, v in variables.items() if "kernel" in name]
    assert [shape[-1] for shape in kernels[:-2]] == [16] * 5 + [32] * 10
    assert kernels[-2] == (11 * 11 * 32, 512)


def test_a_noisy_layer_is_that_of_the_paper_with_its_kernel_built():
    env = EnvSpec(observation=ArraySpec((2,)), num_actions=3, num_envs=1)
    options = {"kind": "mlp", "hidden_units": [], "seed": 0, "noise_scale": 0.5}
    noisy = Network(env, Device(), head=lambda make, x: make.dense("out", x, 3), **options)
    x, kernel, bias = (
        np.float32([[1, 2]]),
        *(noisy.variables[f"out/{n}"] for n in ("kernel", "bias")),
    )
    before, after, sigma = np.array([2, -1]), np.array([1, 0, -3]), 0.5 / 2**0.5
    expected = x @ (kernel.numpy() + sigma * np.outer(before, after)) + bias.numpy() + sigma * after
    noise = tf.constant([[4.0, -1.0, 1.0, 0.0, -9.0]])
    np.testing.assert_allclose(noisy(tf.constant(x), noise), expected, atol=1e-6)


def test_with_a_motion_gain_older_frames_are_differences_from_the_newest():
    frames = tf.constant([[[[51, 0]], [[0, 102]]]], tf.uint8)
    shown = layers.FrameInput(Device(), motion_gain=5)(frames)
    np.testing.assert_allclose(shown, [[[[1, -0.2], [-2, 0.2]]]], rtol=1e-6)


def test_dopamines_network_is_padded_and_has_glorots_first_weights():
    with gin_bridge.bound(COMPOSER.compose(["experiment=dopamine_dqn"]).config.gin):
        variables = network((4, 84, 84), "nature").variables
    largest = np.abs(variables["dense_0/kernel"]).max()
    assert largest == pytest.approx((6 / (11 * 11 * 64 + 512)) ** 0.5, rel=1e-3)
    assert not np.any(variables["dense_0/bias"])


def test_a_layer_that_reads_the_observation_has_no_noise():
    env = EnvSpec(observation=ArraySpec((2,)), num_actions=3, num_envs=1)
    options = {"kind": "mlp", "hidden_units": [4, 4], "seed": 0, "noise_scale": 0.5}
    noisy = Network(env, Device(), head=lambda make, x: make.dense("out", x, 3), **options)
    assert {name.partition("/")[0] for name in noisy.variables if "noise" in name} == {
        "dense_1",
        "out",
    }


@pytest.mark.parametrize("xla", [False, True])
def test_a_lone_row_is_convolved_as_a_pair_and_comes_back_alone(xla):
    def rows_seen(make, x):
        convolved = make.convolution("convolution", x, 2, 3, 1, "valid")
        return keras.layers.Lambda(lambda y: y + tf.cast(tf.shape(y)[0], y.dtype))(convolved)

    model = network((2, 5, 5), rows_seen)
    signature = tf.TensorSpec((None, 2, 5, 5), tf.uint8)
    graph = Graph(model, signature, device=Device(xla=xla))
    frames = np.random.default_rng(0).integers(256, size=(3, 2, 5, 5), dtype=np.uint8)
    one, two, three = (graph(frames[:rows]).numpy() for rows in (1, 2, 3))
    assert (len(one), len(two), len(three)) == (1, 2, 3)
    np.testing.assert_allclose(one, two[:1], rtol=1e-5)
    np.testing.assert_allclose(model(tf.constant(frames[:1])), one, rtol=1e-5)
    assert not np.allclose(one, three[:1], rtol=0.01)


@pytest.mark.parametrize("arguments", [(3, 2, "same"), (3, None, "valid"), ((2, 3), 1, "same")])
def test_sliced_pooling_has_the_values_and_the_gradient_of_keras(arguments):
    given = keras.Input((7, 10, 2))
    model = keras.Model(given, keras.layers.MaxPool2D(*arguments)(given))
    sliced = with_sliced_pooling(model)
    x = tf.constant(np.random.default_rng(0).normal(-5, size=(3, 7, 10, 2)), tf.float32)
    results = []
    for each in (model, sliced):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = each(x)
        results.append(np.concatenate([np.ravel(y), np.ravel(tape.gradient(y, x))]))
    np.testing.assert_array_equal(*results)
    assert not any(isinstance(layer, keras.layers.MaxPool2D) for layer in sliced.layers)
