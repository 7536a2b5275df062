"""Packs a graph's arrays into one, since each transfer to or from a GPU has a fixed cost."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from rlfw.core.types import Array, aligned_bytes

Shapes = tuple[tuple[int, ...], ...]


def pack_inputs(arrays: Sequence[Array], specs: Sequence[tf.TensorSpec]) -> Array:
    """Lays the arrays' bytes end to end."""
    for array, spec in zip(arrays, specs, strict=True):
        if spec.dtype != array.dtype or not spec.shape.is_compatible_with(array.shape):
            raise ValueError(f"The graph takes {spec}, not {array.dtype} of {array.shape}.")
    parts = [array.ravel().view(np.uint8) for array in arrays]
    return np.concatenate(parts, out=aligned_bytes(sum(map(len, parts))))


def unpack_inputs(
    data: tf.Tensor, shapes: Shapes, specs: Sequence[tf.TensorSpec]
) -> list[tf.Tensor]:
    """Undoes `pack_inputs`, inside a graph."""
    sizes = [math.prod(shape) * spec.dtype.size for shape, spec in zip(shapes, specs, strict=True)]
    return [
        tf.cast(tf.reshape(part, shape), spec.dtype)
        if spec.dtype.size == 1
        else tf.bitcast(tf.reshape(part, (*shape, spec.dtype.size)), spec.dtype)
        for part, shape, spec in zip(tf.split(data, sizes), shapes, specs, strict=True)
    ]


def pack_outputs(outputs: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """Joins tensors that are all `[rows, ...]` to `[rows, bytes]`, inside a graph."""
    parts = []
    for _, rows in sorted(outputs.items()):
        convert = tf.cast if rows.dtype.size == 1 else tf.bitcast
        parts.append(tf.reshape(convert(rows, tf.uint8), (tf.shape(rows)[0], -1)))
    return tf.concat(parts, axis=1)


def unpack_outputs(data: Array, outputs: Mapping[str, tf.Tensor]) -> dict[str, Array]:
    """Undoes `pack_outputs`, given the symbolic tensors that it had."""
    fields = [(k, x.dtype.as_numpy_dtype, tuple(x.shape[1:])) for k, x in sorted(outputs.items())]
    rows = data.view(np.dtype(fields))[:, 0]
    return {name: rows[name].copy() for name in outputs}
