"""Keras 3 layers with seeded weights and stable names."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import gin
import keras
import tensorflow as tf

from rlfw.agents.graphs import fused
from rlfw.core.errors import UsageError
from rlfw.core.seeding import derive_seed
from rlfw.core.specs import Device

# A symbolic Keras tensor.
Features = Any

# From this many entries on, a kernel outgrows the cache, so that transposing it is slow.
_WIDE_KERNEL = 500_000
_GAIN = math.sqrt(2)


@tf.custom_gradient
def _wide_matmul(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
    """Computes `x @ kernel`, with a gradient that transposes the small batch, not the kernel."""

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        for_x = tf.transpose(tf.matmul(kernel, upstream, transpose_b=True))
        return for_x, tf.matmul(x, upstream, transpose_a=True)

    return tf.matmul(x, kernel), gradients


def _affine(
    x: tf.Tensor, kernel: keras.Variable, bias: keras.Variable, training: bool
) -> tf.Tensor:
    if math.prod(kernel.shape) < _WIDE_KERNEL:
        return tf.matmul(x, kernel) + bias
    # A SavedModel that holds a custom gradient warns whenever it is loaded.
    product = (_wide_matmul if training else tf.matmul)(x, tf.convert_to_tensor(kernel))
    # A plain `+` is fused into a oneDNN op that transposes the kernel, and takes twice as long.
    return tf.add_n([product, tf.broadcast_to(bias, tf.shape(product))])


class _AffineDense(keras.layers.Dense):
    """Faster than Keras's with a wide kernel. In 16 bits, its bias's gradient is also more exact.

    Keras's adds that up in 16 bits, so that in bfloat16 a sum of ones never passes 512.
    """

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        return _affine(inputs, self.kernel, self.bias, training)


class Convolution(keras.layers.Conv2D):
    """As `Layers` makes it: square, with a bias and no activation, which `patches` relies on."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        if self.compute_dtype == "float32":
            return super().call(inputs)
        return self.convolution_op(inputs, self.kernel) + self.bias  # As in `_AffineDense`.


class PixelwiseLayer(keras.layers.Layer):
    """A layer whose output at a pixel depends on that pixel's channels alone."""

    def of_pixels(self, x: tf.Tensor) -> tf.Tensor:
        """Does what a call does, without XLA, which would compile for each number of pixels."""
        return self.call(x)


class _Activation(keras.layers.Activation, PixelwiseLayer):
    pass


class LayerNorm(PixelwiseLayer):
    """Layer normalisation (Ba et al. 2016), fused: separate ops can cost as much as the layer."""

    def __init__(self, device: Device, **options: Any) -> None:
        super().__init__(**options)
        self._normalise = fused(self._normalised, device)

    def build(self, shape: tuple[Any, ...]) -> None:
        self.gamma = self.add_weight(shape[-1:], "ones", name="gamma", autocast=False)
        self.beta = self.add_weight(shape[-1:], "zeros", name="beta", autocast=False)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return self._normalise(x, *map(tf.convert_to_tensor, (self.gamma, self.beta)))

    def of_pixels(self, x: tf.Tensor) -> tf.Tensor:
        return self._normalised(x, *map(tf.convert_to_tensor, (self.gamma, self.beta)))

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return shape

    @staticmethod
    def _normalised(x: tf.Tensor, gamma: tf.Tensor, beta: tf.Tensor) -> tf.Tensor:
        exact = tf.cast(x, tf.float32)
        mean, variance = tf.nn.moments(exact, [-1], keepdims=True)
        return tf.cast((exact - mean) * tf.math.rsqrt(variance + 1e-5) * gamma + beta, x.dtype)


class FrameInput(keras.layers.Layer):
    """Converts uint8 frames to floats in [0, 1], with the stack as channels.

    `[stack, height, width]`, or that with `[channels]`, becomes `[height, width, all channels]`.
    With a `motion_gain`, each older frame becomes that many times its difference from the newest,
    so that a small ball stands out. The newest has `mean` taken off, or else its own mean.
    """

    def __init__(
        self,
        device: Device,
        precision: str = "float32",
        motion_gain: float = 0.0,
        brightest: int = 255,
        name: str = "picture",
        mean: float | None = None,
    ) -> None:
        super().__init__(name=name, dtype=precision)
        self._motion_gain, self._brightest, self._mean = motion_gain, brightest, mean
        self.is_pixelwise = not motion_gain or mean is not None
        self._convert = fused(self.of_pixels, device)

    def call(self, frames: tf.Tensor) -> tf.Tensor:
        return self._convert(frames)

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        batch, stack, height, width, *channels = shape
        return batch, height, width, stack * math.prod(channels)

    def of_pixels(self, frames: tf.Tensor) -> tf.Tensor:
        order = (0, 2, 3, 1, 4)[: frames.shape.rank]
        x = tf.cast(frames, tf.float32) * (1 / self._brightest)
        if self._motion_gain:
            newest = x[:, -1:]
            own_mean = tf.reduce_mean(newest, axis=(2, 3), keepdims=True)
            centred = newest - (own_mean if self._mean is None else self._mean)
            x = tf.concat([self._motion_gain * (x[:, :-1] - newest), centred], axis=1)
        x = tf.transpose(tf.cast(x, self.compute_dtype), order)
        return tf.reshape(x, (-1, *self.compute_output_shape(tuple(frames.shape))[1:]))


class _NoisyDense(keras.layers.Dense):
    """A dense layer with factorised Gaussian noise on its weights (Fortunato et al. 2018).

    The noise scales the layer's input and output, and no noisy kernel is built. So each row can
    have noise of its own.
    """

    def __init__(self, units: int, scale: float, noise_start: int, **options: Any) -> None:
        super().__init__(units, **options)
        self._scale, self._noise_start = scale, noise_start

    def build(self, inputs_shape: tuple[Any, ...]) -> None:
        super().build(inputs_shape)
        start = keras.initializers.Constant(self._scale / math.sqrt(inputs_shape[-1]))
        self.kernel_noise = self.add_weight(self.kernel.shape, start, name="kernel_noise")
        self.bias_noise = self.add_weight(self.bias.shape, start, name="bias_noise")

    def call(self, inputs: tf.Tensor, noise: tf.Tensor, training: bool = False) -> tf.Tensor:
        sizes = list(self.kernel.shape)
        own = tf.cast(noise[:, self._noise_start : self._noise_start + sum(sizes)], inputs.dtype)
        before, after = tf.split(tf.sign(own) * tf.sqrt(tf.abs(own)), sizes, axis=1)
        spread = _affine(inputs * before, self.kernel_noise, self.bias_noise, training)
        return _affine(inputs, self.kernel, self.bias, training) + after * spread

    def compute_output_spec(self, inputs: Features, noise: Features, **_: Any) -> Features:
        return keras.KerasTensor((None, self.units), self.compute_dtype)


class _Recurrence(keras.layers.Layer):
    """The recurrent half of a GRU (Cho et al. 2014), unrolled over the steps of a sequence."""

    def __init__(self, units: int, kernel_initializer: Any, **options: Any) -> None:
        super().__init__(**options)
        self._units, self._initializer = units, kernel_initializer

    def build(self, _: Any) -> None:
        shape = self._units, 3 * self._units
        self.kernel = self.add_weight(shape, self._initializer, name="kernel")

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        """Takes `[time * batch, 3 * units]`, the first state, and `first`, `[time, batch]`."""
        projected, state, first = inputs
        states = []
        for x, reset in zip(tf.split(projected, first.shape[0]), tf.unstack(first), strict=True):
            state *= 1 - reset[:, None]
            new, old = tf.split(x, 3, axis=1), tf.split(tf.matmul(state, self.kernel), 3, axis=1)
            forget, keep = tf.sigmoid(new[0] + old[0]), tf.sigmoid(new[1] + old[1])
            state = keep * state + (1 - keep) * tf.tanh(new[2] + forget * old[2])
            states.append(state)
        return tf.concat(states, axis=0)

    def compute_output_spec(self, inputs: Features) -> Features:
        return keras.KerasTensor((None, self._units), self.compute_dtype)


@gin.configurable(module="rlfw", allowlist=["scheme"])
def first_weights(
    fan_in: int, kernel_seed: int, bias_seed: int, scheme: str = "fan_in"
) -> tuple[Any, Any]:
    """Returns a kernel's initializer and a bias's. DQN's recipes were tuned with `fan_in`."""
    if scheme == "glorot":
        return keras.initializers.GlorotUniform(kernel_seed), "zeros"
    if scheme != "fan_in":
        raise ValueError(f"first_weights.scheme is fan_in or glorot, not {scheme}.")
    bound = 1 / math.sqrt(fan_in)
    uniform = functools.partial(keras.initializers.RandomUniform, -bound, bound)
    return uniform(kernel_seed), uniform(bias_seed)


class Layers:
    """Adds layers whose initial weights depend only on the seed and the layer's name."""

    def __init__(
        self,
        seed: int,
        device: Device,
        *,
        noise_scale: float = 0.0,
        normalised: bool = False,
        orthogonal: bool = False,
    ) -> None:
        """A `noise_scale` makes dense layers noisy. `normalised` adds a norm to convolutions."""
        self._seed, self._noise_scale, self._normalised = seed, noise_scale, normalised
        self._orthogonal = orthogonal
        self._device = device
        self.precision = "float32"
        """The dtype policy of the layers that are added next."""
        self.noise = keras.Input((None,))
        """Standard normal, `[batch or 1, noise_size]`."""
        self.noise_size = 0
        self.memory_inputs: list[Features] = []
        self.memory_output: Features = None
        self.prefix = ""
        """Goes before the names of the layers that are added next."""
        self.hidden: list[Features] = []
        """The output of each activation."""
        self.names: dict[str, str] = {}
        """Maps each layer's name in Keras to the name that the caller gave it."""

    def dense(
        self, name: str, x: Features, units: int, may_be_noisy: bool = True, gain: float = _GAIN
    ) -> Features:
        """Adds a dense layer, without an activation. `gain` scales orthogonal initial weights."""
        options = self._layer_options(name, fan_in=x.shape[-1], gain=gain)
        if not (self._noise_scale and may_be_noisy):
            plain = x.shape[-1] * units < _WIDE_KERNEL and self.precision == "float32"
            return (keras.layers.Dense if plain else _AffineDense)(units, **options)(x)
        noise_start, self.noise_size = self.noise_size, self.noise_size + x.shape[-1] + units
        return _NoisyDense(units, self._noise_scale, noise_start, **options)(x, self.noise)

    def convolution(
        self,
        name: str,
        x: Features,
        filters: int,
        kernel: int,
        stride: int = 1,
        padding: str = "valid",
    ) -> Features:
        """Adds a 2D convolution, without an activation."""
        if padding == "valid" and min(x.shape[1:3]) < kernel:
            raise UsageError(
                "The frames are too small for this network's convolutions. "
                "Raise env.frame_size, or choose a smaller agent.network."
            )
        options = self._layer_options(name, fan_in=kernel * kernel * x.shape[-1])
        x = Convolution(filters, kernel, stride, padding, **options)(x)
        return self.layer_norm(f"{name}_norm", x) if self._normalised else x

    def memory(self, x: Features, units: int) -> Features:
        """Adds the network's one GRU, in float32. Its output is also its state after each step."""
        projected = self.dense("memory_input", x, 3 * units, may_be_noisy=False, gain=1)
        options = self._layer_options("memory", fan_in=units, gain=1)
        self.memory_inputs = [keras.Input((units,)), keras.Input((None,))]
        recurrence = _Recurrence(units, options["kernel_initializer"], name=options["name"])
        self.memory_output = recurrence([projected, *self.memory_inputs])
        return self.memory_output

    def layer_norm(self, name: str, x: Features) -> Features:
        return LayerNorm(self._device, name=self._claim_name(name), dtype=self.precision)(x)

    def activation(self, x: Features, name: str = "relu") -> Features:
        self.hidden.append(_Activation(name, dtype=self.precision)(x))
        return self.hidden[-1]

    def _layer_options(self, name: str, fan_in: int, gain: float = _GAIN) -> dict[str, Any]:
        seeds = [
            derive_seed(self._seed, self.prefix + name, part) % (2**31 - 1)
            for part in ("kernel", "bias")
        ]
        if self._orthogonal:
            kernel, bias = keras.initializers.Orthogonal(gain, seeds[0]), "zeros"
        else:
            kernel, bias = first_weights(fan_in, *seeds)
        initializers = {"kernel_initializer": kernel, "bias_initializer": bias}
        return {"name": self._claim_name(name), "dtype": self.precision, **initializers}

    def _claim_name(self, name: str) -> str:
        """Returns `name` with a prefix, since Keras may call a plugin's own layer `dense_1`."""
        name = self.prefix + name
        if (own := f"rlfw_{name}") in self.names:
            raise UsageError(f"The network has two layers named {name}. Rename the plugin's.")
        self.names[own] = name
        return own


def with_sliced_pooling(model: keras.Model) -> keras.Model:
    """Returns `model`, with the same weights, and max-pooling that suits XLA.

    XLA's own max-pooling has no deterministic gradient on a GPU.
    """

    def is_pool(layer: keras.Layer) -> bool:
        return isinstance(layer, keras.layers.MaxPool2D) and layer.data_format == "channels_last"

    if not any(map(is_pool, model.layers)):
        return model
    return keras.models.clone_model(
        model, clone_function=lambda layer: _SlicedMaxPool(layer) if is_pool(layer) else layer
    )


class _SlicedMaxPool(keras.layers.Layer):
    """Max-pooling as the maximum of one strided slice for each position in the window."""

    def __init__(self, pool: keras.layers.MaxPool2D) -> None:
        super().__init__(dtype=pool.dtype_policy)
        self._window, self._strides = tuple(pool.pool_size), tuple(pool.strides)
        self._outputs = tuple(pool.output.shape[1:3])

    def call(self, x: tf.Tensor) -> tf.Tensor:
        spans = [(n - 1) * step + 1 for n, step in zip(self._outputs, self._strides, strict=True)]
        missing = [
            max(0, span + window - 1 - size)
            for span, window, size in zip(spans, self._window, x.shape[1:3], strict=True)
        ]
        padding = [(0, 0), *((n // 2, n - n // 2) for n in missing), (0, 0)]
        x = tf.pad(x, padding, constant_values=x.dtype.min)
        (height, width), (down, across) = spans, self._strides
        slices = [
            x[:, top : top + height : down, left : left + width : across]
            for top, left in itertools.product(*map(range, self._window))
        ]
        return functools.reduce(tf.maximum, slices)
