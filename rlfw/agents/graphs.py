"""What agents need to write a graph, trace it once, and pass NumPy arrays in and out."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rlfw.core.specs import Device
from rlfw.core.types import ALIGNMENT, Array

_SHARE_FROM_BYTES = 2**19


class Graph:
    """A concrete function, which cannot be traced again.

    One that is made while TensorFlow runs functions eagerly is never traced.
    """

    def __init__(
        self, function: Callable[..., Any], *signature: Any, device: Device, xla_wins: bool = False
    ) -> None:
        self._device = device.name
        self._function, self._signature = function, signature
        self._eager = tf.config.functions_run_eagerly()
        if self._eager:
            return
        xla = xla_wins if device.xla is None else device.xla
        with tf.device(self._device):
            traced = tf.function(function, jit_compile=xla, autograph=False)
            self.concrete = self._called = traced.get_concrete_function(*signature)
            if xla:  # Only a call from inside a graph carries the order to compile.
                caller = tf.function(lambda *tensors: self.concrete(*tensors), autograph=False)
                self._called = caller.get_concrete_function(*signature)
        self._output_types = [output.dtype for output in self._called.outputs]

    def __call__(self, *arrays: Array) -> Any:
        """Takes the signature's arrays, unnested. Gives one tensor or several, on the device."""
        with tf.device(self._device):
            tensors = [_as_tensor(array) for array in arrays]
            if self._eager:
                return self._function(*tf.nest.pack_sequence_as(self._signature, tensors))
            # Calling the function would match the arguments to its signature, at twice the cost.
            outputs = tf.raw_ops.StatefulPartitionedCall(
                args=[*tensors, *self._called.captured_inputs],
                Tout=self._output_types,
                f=self._called,
            )
        return outputs[0] if len(outputs or ()) == 1 else outputs


def _as_tensor(array: Array) -> tf.Tensor:
    """Shares a large array with TensorFlow where it can, since `tf.constant` copies twice."""
    shareable = array.flags.c_contiguous and array.flags.writeable
    if array.nbytes >= _SHARE_FROM_BYTES and shareable and array.ctypes.data % ALIGNMENT == 0:
        return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
    return tf.constant(array)


def fused(function: Callable[..., Any], device: Device) -> Callable[..., Any]:
    """Has XLA compile a few elementwise ops, where it always wins, inside a graph of any kind."""
    compiled: Callable[..., Any] = tf.function(
        function, jit_compile=device.xla is not False, autograph=False
    )
    return compiled


def repeat(update: Callable[[tf.Tensor], tf.Tensor], count: tf.Tensor) -> tf.Tensor:
    """Runs `update(0)`, ... `update(count - 1)` in turn inside a graph, and stacks the results."""

    def body(index: tf.Tensor, results: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        return index + 1, results.write(index, update(index))

    start = (tf.constant(0), tf.TensorArray(tf.float32, size=count))
    _, results = tf.while_loop(lambda index, _: index < count, body, start, parallel_iterations=1)
    return results.stack()


def read_variables(variables: Mapping[str, tf.Variable]) -> dict[str, Array]:
    return {name: np.array(variable.numpy()) for name, variable in variables.items()}


def write_variables(variables: Mapping[str, tf.Variable], values: Mapping[str, Array]) -> None:
    for name, variable in variables.items():
        variable.assign(values[name])
