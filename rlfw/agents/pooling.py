"""Max-pooling for XLA, whose own has no deterministic gradient on a GPU."""

import itertools

import keras
import tensorflow as tf


def with_sliced_pooling(model: keras.Model) -> keras.Model:
    """The same function of the same weights."""

    def is_pool(layer: keras.Layer) -> bool:
        return isinstance(layer, keras.layers.MaxPool2D) and layer.data_format == "channels_last"

    if not any(map(is_pool, model.layers)):
        return model
    return keras.models.clone_model(
        model, clone_function=lambda layer: _SlicedMaxPool(layer) if is_pool(layer) else layer
    )


class _SlicedMaxPool(keras.layers.Layer):  # type: ignore[misc]
    """The maximum of one strided slice for each place in the window."""

    def __init__(self, pool: keras.layers.MaxPool2D) -> None:
        super().__init__(dtype=pool.dtype_policy)
        self._window, self._strides = tuple(pool.pool_size), tuple(pool.strides)
        self._outputs = tuple(pool.output.shape[1:3])

    def call(self, x: tf.Tensor) -> tf.Tensor:
        spans = [(n - 1) * step + 1 for n, step in zip(self._outputs, self._strides, strict=True)]
        lacking = [
            max(0, span + window - 1 - size)
            for span, window, size in zip(spans, self._window, x.shape[1:3], strict=True)
        ]
        padding = [(0, 0), *((n // 2, n - n // 2) for n in lacking), (0, 0)]
        x = tf.pad(x, padding, constant_values=x.dtype.min)
        (height, width), (down, across) = spans, self._strides
        first, *others = (
            x[:, top : top + height : down, left : left + width : across]
            for top, left in itertools.product(*map(range, self._window))
        )
        for other in others:
            first = tf.maximum(first, other)
        return first
