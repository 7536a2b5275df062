"""The networks that agents are built on. gin reaches their internals."""

import contextlib
import functools
import math
import random
from collections.abc import Callable, Iterator, Sequence

import gin
import keras
import tensorflow as tf

from rlfw.agents.layers import Features, FrameInput, Layers, with_sliced_pooling
from rlfw.core.errors import UsageError
from rlfw.core.seeding import derive_seed
from rlfw.core.specs import ArraySpec, Device, EnvSpec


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


_CONVOLUTIONS = {"nature": nature_cnn, "small": small_cnn, "tiny": tiny_cnn, "impala": impala_cnn}


def _auto_convolutions(frames: ArraySpec) -> str:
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


@gin.configurable(module="rlfw", allowlist=["activation"])
def dense_layers(
    layers: Layers,
    x: Features,
    units: Sequence[int],
    layer_norm: bool,
    activation: str = "relu",
) -> Features:
    for index, width in enumerate(units):
        # Noise in a layer that reads the observation would drown its smaller entries.
        reads_observation = not layers.hidden
        x = layers.dense(f"dense_{index}", x, width, may_be_noisy=not reads_observation)
        if layer_norm:
            x = layers.layer_norm(f"layer_norm_{index}", x)
        x = layers.activation(x, activation)
    return x


@contextlib.contextmanager
def _seeded(seed: int, purpose: str) -> Iterator[None]:
    """Seeds `random`, from which the initializers of a plugin's own Keras layers take seeds."""
    before = random.getstate()
    random.seed(derive_seed(seed, purpose))
    try:
        yield
    finally:
        random.setstate(before)


def _named_weights(model: keras.Model, layers: Layers) -> Iterator[tuple[str, tf.Variable]]:
    """Yields each weight with a stable name.

    A plugin's own layers are named by position, since Keras numbers them through the whole process.
    """
    for number, layer in enumerate(model.layers):
        if len(layer.variables) > len(layer.trainable_weights):
            raise UsageError(
                f"The network's layer {layer.name} has state that is not trained, as dropout and "
                "batch normalisation do. Leave it out, or use layers.layer_norm."
            )
        for index, weight in enumerate(layer.weights):
            name = layers.names.get(layer.name)
            yield f"{name}/{weight.name}" if name else f"layer_{number}/{index}", weight.value


def _duplicate_single_row(rows: tf.Tensor) -> tf.Tensor:
    """Repeats a batch of one row, and returns a larger batch as it is, with no copy.

    For a batch of one, TensorFlow gives oneDNN the filters in a layout that has no fast
    convolution on processors without AVX-512. There one row takes 20 times as long as two.
    """
    copies = 1 + tf.cast(tf.equal(tf.shape(rows)[0], 1), tf.int32)
    tiled = tf.tile(rows, [copies, *[1] * (len(rows.shape) - 1)])
    return tf.ensure_shape(tiled, (None, *rows.shape[1:]))


class Network:
    """A torso (convolutions, if any), dense layers and a head, on observations `[batch, ...]`.

    The head is always in float32, since action values differ by less than bfloat16 can hold.
    """

    def __init__(
        self,
        env: EnvSpec,
        device: Device,
        *,
        kind: str | Callable[[Layers, Features], Features],
        hidden_units: Sequence[int],
        head: Callable[[Layers, Features], Features],
        seed: int,
        layer_norm: bool = False,
        convolution_norm: bool = False,
        motion_gain: float = 0.0,
        noise_scale: float = 0.0,
        precision: str = "float32",
        normalize: Callable[[tf.Tensor], tf.Tensor] | None = None,
    ) -> None:
        if kind == "auto":
            kind = _auto_convolutions(env.observation_array) if env.frames else "mlp"
        self.has_convolutions = kind != "mlp" and env.frames
        self._pairs_rows = self.has_convolutions and "CPU" in device.name

        layers = Layers(seed, device, noise_scale=noise_scale, normalised=convolution_norm)
        layers.precision = precision
        self._normalize = normalize
        dtype = "float32" if normalize else env.observation_array.dtype
        observation = keras.Input(env.observation_array.shape, dtype=dtype)
        x = observation
        if env.frames:
            x = FrameInput(device, precision, motion_gain, env.brightest)(x)
        if kind != "mlp":
            with _seeded(seed, "network"):
                x = (_CONVOLUTIONS[kind] if isinstance(kind, str) else kind)(layers, x)
        if len(x.shape) != 2:
            x = keras.layers.Reshape((math.prod(x.shape[1:]),), dtype=precision)(x)
        x = dense_layers(layers, x, hidden_units, layer_norm)
        layers.precision = "float32"
        with _seeded(seed, "head"):
            output = head(layers, x)

        self.noise_size = layers.noise_size
        inputs = [observation, layers.noise] if self.noise_size else observation
        self._model = keras.Model(inputs, output)
        self._with_hidden = keras.Model(inputs, [output, *layers.hidden])
        self.variables = dict(_named_weights(self._model, layers))
        if device.xla:
            self._model = with_sliced_pooling(self._model)

    def __call__(
        self, observation: tf.Tensor, noise: tf.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        """Applies the network. `noise` is standard normal, `[batch or 1, noise_size]`, or None."""
        if not self._pairs_rows or observation.shape[0] not in (None, 1):
            return self._model(self._inputs(observation, noise), training=training)
        output = self._model(
            self._inputs(_duplicate_single_row(observation), noise), training=training
        )
        return tf.nest.map_structure(lambda x: x[: tf.shape(observation)[0]], output)

    def _inputs(self, observation: tf.Tensor, noise: tf.Tensor | None) -> object:
        if self._normalize:
            observation = self._normalize(observation)
        if not self.noise_size:
            return observation
        return [observation, tf.zeros((1, self.noise_size)) if noise is None else noise]

    def dead_share(self, observation: tf.Tensor) -> tf.Tensor:
        """Returns the share of hidden units and filters whose output is 0 for every row."""
        _, *hidden = tf.nest.flatten(self._with_hidden(self._inputs(observation, None)))
        if not hidden:
            return tf.constant(0.0)
        dead = [tf.reduce_all(x == 0, axis=range(x.shape.rank - 1)) for x in hidden]
        return tf.reduce_mean(tf.cast(tf.concat(dead, axis=0), tf.float32))
