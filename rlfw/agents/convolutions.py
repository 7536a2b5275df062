"""The convolutional torsos that `agent.network` names. gin reaches their internals."""

import functools
from collections.abc import Sequence

import gin
import keras

from rlfw.agents.layers import Features, Layers
from rlfw.core.specs import ArraySpec


@gin.configurable(module="rlfw", allowlist=["filters", "padding"])
def nature_cnn(
    layers: Layers, x: Features, filters: Sequence[int] = (32, 64, 64), padding: str = "valid"
) -> Features:
    """The convolutions of Mnih et al. 2015."""
    return _convolutions(layers, x, filters, [(8, 4), (4, 2), (3, 1)], padding)


@gin.configurable(module="rlfw", allowlist=["filters", "padding"])
def small_cnn(
    layers: Layers, x: Features, filters: Sequence[int] = (16, 32), padding: str = "valid"
) -> Features:
    """The convolutions of Mnih et al. 2013."""
    return _convolutions(layers, x, filters, [(8, 4), (4, 2)], padding)


@gin.configurable(module="rlfw", allowlist=["filters", "padding"])
def tiny_cnn(
    layers: Layers, x: Features, filters: Sequence[int] = (16, 32), padding: str = "valid"
) -> Features:
    """`small_cnn` for frames of half the size."""
    return _convolutions(layers, x, filters, [(4, 2), (4, 2)], padding)


@gin.configurable(module="rlfw", allowlist=["filters", "blocks"])
def impala_cnn(
    layers: Layers, x: Features, filters: Sequence[int] = (16, 32, 32), blocks: int = 2
) -> Features:
    """The residual network of Espeholt et al. 2018, figure 3."""
    for stage, count in enumerate(filters):
        convolve = functools.partial(
            layers.convolution, filters=count, kernel=3, stride=1, padding="same"
        )
        x = convolve(f"stage_{stage}", x)
        x = keras.layers.MaxPool2D(3, 2, "same", dtype=layers.precision)(x)
        for block in range(blocks):
            inner = convolve(f"block_{stage}_{block}_first", layers.activation(x))
            x = x + convolve(f"block_{stage}_{block}_second", layers.activation(inner))
    return layers.activation(x)


CONVOLUTIONS = {"nature": nature_cnn, "small": small_cnn, "tiny": tiny_cnn, "impala": impala_cnn}


def auto_convolutions(frames: ArraySpec) -> str:
    """Returns the deepest of nature, small and tiny that frames of this size are enough for."""
    side = min(frames.shape[1:3])
    return "nature" if side >= 36 else "small" if side >= 20 else "tiny"


def _convolutions(
    layers: Layers,
    x: Features,
    filters: Sequence[int],
    kernels_and_strides: Sequence[tuple[int, int]],
    padding: str,
) -> Features:
    if len(filters) != len(kernels_and_strides):
        raise ValueError(f"filters needs {len(kernels_and_strides)} numbers, not {filters}.")
    for index, (count, shape) in enumerate(zip(filters, kernels_and_strides, strict=True)):
        x = layers.activation(layers.convolution(f"convolution_{index}", x, count, *shape, padding))
    return x
