import numpy as np
import pytest
import tensorflow as tf

from rlfw.agents import layers
from rlfw.agents.networks import Network
from rlfw.core.specs import ArraySpec, Device, EnvSpec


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
    np.testing.assert_allclose(layers.Picture(Device())(tf.constant(frames)), expected, rtol=1e-6)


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
