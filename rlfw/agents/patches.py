"""Convolves each distinct patch of a batch of frames once, which on a CPU saves most of the work.

Game screens are mostly background. A convolution of stride `s` and size `n * s` sees its input as
*cells* of `s` x `s` pixels, and each output is a sum over `n` x `n` cells of the cell times a part
of the kernel. So it is enough to multiply each distinct cell by all the parts, and then to add up.
The next layer's cells are made of those sums, and are equal wherever they add the same products.

Cells count as equal when their FarmHash fingerprints of 64 bits are. With 5,000 distinct cells in
a batch, two of them share a fingerprint in one batch of 10^12, and one patch is then wrong.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

from rlfw.agents.graphs import fused
from rlfw.agents.layers import Convolution, Features, FrameInput, LayerNorm, PixelwiseLayer
from rlfw.core.specs import Device
from rlfw.core.types import Array

_LARGEST_SHARE = 0.45
"""Of the dense multiply-adds. When more than this remains, the dense layers are as fast."""
_LEAST_MULTIPLY_ADDS = 2_000_000
"""Of one observation. With fewer, looking for the distinct cells costs more than it can save."""
_BFLOAT16_COST = 0.55
"""Of a multiply-add, against float32. Finding and adding up the cells costs the same in both."""
_ROUND_CELLS = 64
"""oneDNN generates code for each new shape of a product, which takes longer than the product."""


def with_distinct_patches(model: keras.Model, device: Device) -> keras.Model:
    """Returns `model`, with the same weights, and `DistinctPatches` for its first convolutions."""
    chains: dict[int, _Chain] = {}

    def call(layer: keras.Layer, *inputs: Features, **options: Any) -> Features:
        output = layer(*inputs, **options)
        if isinstance(layer, FrameInput) and layer.is_pixelwise:
            chains[id(output)] = _Chain(inputs[0], [layer], output)
        elif inputs and (chain := chains.get(id(inputs[0]))) and _can_follow(layer):
            layers = [*chain.layers, layer]
            if isinstance(layer, Convolution) and _is_costly(layers):
                # The layers before this one drop out of the model, unless another reads them.
                output = DistinctPatches(layers, device)(chain.frames)
            chains[id(output)] = _Chain(chain.frames, layers, output)
        return output

    return keras.models.clone_model(model, clone_function=lambda layer: layer, call_function=call)


class _Chain(NamedTuple):
    """The layers that lead from uint8 frames to `output`, one after another."""

    frames: Features
    layers: list[keras.Layer]
    output: Features


def _can_follow(layer: keras.Layer) -> bool:
    if isinstance(layer, Convolution):
        down, across = layer.strides
        return layer.padding == "valid" and down == across and not layer.kernel_size[0] % down
    return isinstance(layer, PixelwiseLayer)


def _is_costly(layers: Sequence[keras.Layer]) -> bool:
    """A normalisation of every pixel takes about as long as the smallest networks' convolutions."""
    cost = _multiply_adds(layers) * _relative_cost(layers[-1])
    return cost >= _LEAST_MULTIPLY_ADDS or any(isinstance(one, LayerNorm) for one in layers)


def _convolutions(layers: Sequence[keras.Layer]) -> list[Convolution]:
    return [layer for layer in layers if isinstance(layer, Convolution)]


def _multiply_adds(layers: Sequence[keras.Layer]) -> int:
    """Counts those of the dense convolutions, for one observation."""
    return sum(
        math.prod((*one.output.shape[1:3], *one.kernel.shape)) for one in _convolutions(layers)
    )


def _relative_cost(layer: keras.Layer) -> float:
    return _BFLOAT16_COST if layer.compute_dtype == "bfloat16" else 1.0


class DistinctPatches(keras.layers.Layer):
    """Computes what a chain of layers does, from uint8 frames to a convolution's output.

    A batch with too few repeats goes through the layers themselves.
    """

    def __init__(self, layers: Sequence[keras.Layer], device: Device) -> None:
        super().__init__()
        self._chain = tuple(layers)
        self._cells = fused(self._cells_of, device)
        self._spread = fused(_spread, device)
        self.built = True

    def compute_output_spec(self, frames: Features) -> Features:
        return keras.KerasTensor(self._chain[-1].output.shape, self._chain[-1].compute_dtype)

    def call(self, frames: tf.Tensor) -> tf.Tensor:
        cells, terms, share = self._plan(frames)
        # Read in a branch, a variable would stop TensorFlow from dropping a pass that is not used.
        weights = [(weight, weight.value.read_value()) for weight in self.weights]
        with keras.StatelessScope(weights):
            output = tf.cond(
                share <= _LARGEST_SHARE * _relative_cost(self._chain[-1]),
                lambda: self._distinct(cells, terms, frames.shape),
                lambda: self._dense(frames),
            )
        return tf.ensure_shape(output, (frames.shape[0], *self._chain[-1].output.shape[1:]))

    def remaining_share(self, frames: tf.Tensor) -> tf.Tensor:
        """Returns the share of the dense multiply-adds that the distinct cells of a batch take."""
        return self._plan(frames)[2]

    def _plan(self, frames: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor], tf.Tensor]:
        """Finds the distinct cells of the frames, the terms of each layer, and `remaining_share`.

        A layer's terms, `[outputs, n * n]`, number the products that each of its outputs adds up.
        The last layer has every output. The others have those of the next one's distinct cells.
        """
        convolutions, rows = _convolutions(self._chain), tf.shape(frames)[0]
        first_cells, numbers = _distinct_rows(self._cells(frames))
        terms, work = [], 0.0
        for layer, following in zip(convolutions, [*convolutions[1:], None], strict=True):
            work += tf.cast(tf.reduce_max(numbers) + 1, tf.float32) * math.prod(layer.kernel.shape)
            span = layer.kernel_size[0] // layer.strides[0]
            windows = _windows(layer, following.strides[0] if following else 1)
            by_position = tf.transpose(tf.reshape(numbers, (rows, -1)))
            read = tf.transpose(tf.gather(by_position, windows.ravel()))
            read = tf.reshape(read, (-1, windows.shape[1]))
            if following:
                read, numbers = _distinct_rows(read)
            terms.append(tf.reshape(read, (-1, span**2)) * span**2 + tf.range(span**2))
        return first_cells, terms, work / (tf.cast(rows, tf.float32) * _multiply_adds(self._chain))

    def _cells_of(self, frames: tf.Tensor) -> tf.Tensor:
        """Cuts frames into the first convolution's cells, with each cell's bytes in one row."""
        size = _convolutions(self._chain)[0].strides[0]
        stack, height, width, *channels = frames.shape[1:]
        down, across, line = height // size, width // size, size * math.prod(channels)
        # Moving several bytes as one integer is several times as fast.
        word = math.gcd(line, 4)
        shape = (-1, stack, down, size, across, line // word, *[word] * (word > 1))
        words = tf.reshape(frames[:, :, : down * size, : across * size], shape)
        words = tf.bitcast(words, tf.as_dtype(f"int{8 * word}"))
        return tf.reshape(
            tf.transpose(words, (0, 2, 4, 1, 3, 5)), (-1, stack * size * line // word)
        )

    def _distinct(
        self, cells: tf.Tensor, terms: list[tf.Tensor], frames: tf.TensorShape
    ) -> tf.Tensor:
        size, remaining = _convolutions(self._chain)[0].strides[0], iter(terms)
        x = tf.reshape(tf.bitcast(cells, tf.uint8), (-1, frames[1], size, size, *frames[4:]))
        for layer in self._chain:
            if isinstance(layer, Convolution):
                # XLA compiles for each number of outputs, which only the last layer keeps.
                summed = self._summed_quickly if layer is self._chain[-1] else _summed
                x = _convolved(layer, x, next(remaining), summed)
            else:
                x = layer.of_pixels(x)
        return tf.reshape(x, (-1, *self._chain[-1].output.shape[1:]))

    def _summed_quickly(self, products: tf.Tensor, terms: tf.Tensor) -> tf.Tensor:
        """`_summed`, with a gradient that is several times as fast as TensorFlow's own."""

        @tf.custom_gradient
        def summed(products: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            cells = tf.shape(products)[0]

            def gradient(upstream: tf.Tensor) -> tf.Tensor:
                powers = tf.constant([2**n for n in range(9, 31)])  # So that XLA compiles for few.
                rounded = tf.reduce_min(tf.where(powers >= cells, powers, powers[-1]))
                return self._spread(upstream, terms, rounded)[:cells]

            return _summed(products, terms), gradient

        return tf.ensure_shape(summed(products), (None, products.shape[2]))

    def _dense(self, x: tf.Tensor) -> tf.Tensor:
        for layer in self._chain:
            x = layer(x)
        return x


def _distinct_rows(rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns each distinct row once, padded to a round count, and every row's place among them."""
    fingerprints, numbers = tf.unique(tf.bitcast(tf.fingerprint(rows), tf.int64))
    count = tf.size(fingerprints) + -tf.size(fingerprints) % _ROUND_CELLS
    last = tf.math.unsorted_segment_max(tf.range(tf.size(numbers)), numbers, count)
    return tf.gather(rows, tf.maximum(last, 0)), numbers


def _windows(layer: Convolution, group: int) -> Array:
    """For each square of `group` x `group` outputs, the positions of the cells that they read."""
    span, (height, width) = layer.kernel_size[0] // layer.strides[0], layer.output.shape[1:3]
    positions = np.arange((height + span - 1) * (width + span - 1), dtype=np.int32)
    windows = sliding_window_view(positions.reshape(height + span - 1, -1), (span, span))
    down, across = height // group, width // group
    squares = windows[: down * group, : across * group].reshape(down, group, across, group, -1)
    return squares.swapaxes(1, 2).reshape(down * across, -1)


def _convolved(
    layer: Convolution, cells: tf.Tensor, terms: tf.Tensor, summed: Callable[..., tf.Tensor]
) -> tf.Tensor:
    """Multiplies cells by every part of the kernel, and adds up `terms`: `[outputs, filters]`."""
    size, (side, _, channels, filters) = layer.strides[0], layer.kernel.shape
    span, entries = side // size, size * size * channels
    kernel = tf.cast(layer.kernel.value, cells.dtype)
    parts = tf.transpose(tf.reshape(kernel, (span, size, span, -1, filters)), (1, 3, 0, 2, 4))
    products = tf.matmul(tf.reshape(cells, (-1, entries)), tf.reshape(parts, (entries, -1)))
    sums = summed(tf.reshape(products, (-1, span**2, filters)), terms)
    # In bfloat16, the bias's gradient would lose most of the thousands of rows that it adds up.
    return tf.cast(tf.nn.bias_add(tf.cast(sums, tf.float32), layer.bias.value), cells.dtype)


def _summed(products: tf.Tensor, terms: tf.Tensor) -> tf.Tensor:
    """Adds up each output's `terms` of `[cells, parts, filters]`."""
    parts, filters = products.shape[1:]
    output_of_term = tf.range(tf.size(terms)) // parts
    flat = tf.reshape(products, (-1, filters))
    return tf.sparse.segment_sum(flat, tf.reshape(terms, [-1]), output_of_term)


def _spread(upstream: tf.Tensor, terms: tf.Tensor, cells: tf.Tensor) -> tf.Tensor:
    """Adds each output's gradient to each of its terms, in float32: `[cells, parts, filters]`."""
    exact, by_part = tf.cast(upstream, tf.float32), tf.unstack(terms // terms.shape[1], axis=1)
    sums = [tf.math.unsorted_segment_sum(exact, cell, cells) for cell in by_part]
    return tf.cast(tf.stack(sums, axis=1), upstream.dtype)
