"""What agents need to write a graph, trace it once, and pass NumPy arrays in and out."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rlfw.core.specs import Device, ObservationSpec
from rlfw.core.types import ALIGNMENT, Array, aligned_bytes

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
        outputs = self._called.structured_outputs
        self._output_names = sorted(outputs) if isinstance(outputs, dict) else None

    def __call__(self, *arguments: Any) -> Any:
        """Takes the signature's arrays in its order, with None where it has None.

        Gives one tensor, a list of them or a dict of them, on the device.
        """
        with tf.device(self._device):
            arrays = tf.nest.flatten(arguments)
            if self._eager:
                given = [None if array is None else _as_tensor(array) for array in arrays]
                return self._function(*tf.nest.pack_sequence_as(self._signature, given))
            tensors = [_as_tensor(array) for array in arrays if array is not None]
            # Calling the function would match the arguments to its signature, at twice the cost.
            outputs = tf.raw_ops.StatefulPartitionedCall(
                args=[*tensors, *self._called.captured_inputs],
                Tout=self._output_types,
                f=self._called,
            )
        if self._output_names:
            return dict(zip(self._output_names, outputs, strict=True))
        return outputs[0] if len(outputs or ()) == 1 else outputs


def _as_tensor(array: Array) -> tf.Tensor:
    """Hands an array over by DLPack, since `tf.constant` copies twice and is slow to call.

    A large array is shared where it can be, and any other is copied once.
    """
    shareable = array.flags.c_contiguous and array.flags.writeable
    if array.nbytes < _SHARE_FROM_BYTES or not shareable or array.ctypes.data % ALIGNMENT:
        given, array = array, aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
        array[...] = given
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())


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


def by_update(rows: Any, batch_size: int) -> Any:
    """Reshapes each tensor of minibatches that lie end to end to `[updates, batch, ...]`."""
    return map_tensors(lambda x: tf.reshape(x, (-1, batch_size, *x.shape[1:])), rows)


def pick(minibatches: Any, index: tf.Tensor) -> Any:
    """Takes one update's share of each tensor that `by_update` gave."""
    return map_tensors(lambda x: x[index], minibatches)


def map_tensors(function: Callable[[tf.Tensor], tf.Tensor], nest: Any) -> Any:
    return tf.nest.map_structure(lambda x: None if x is None else function(x), nest)


def rows_of(spec: ObservationSpec) -> Any:
    """The signature of any number of rows of one array, or of each of several."""
    return tf.nest.map_structure(
        lambda one: tf.TensorSpec((None, *one.shape), one.dtype),
        dict(spec) if isinstance(spec, Mapping) else spec,
    )


def read_variables(variables: Mapping[str, tf.Variable]) -> dict[str, Array]:
    return {name: np.array(variable.numpy()) for name, variable in variables.items()}


def write_variables(variables: Mapping[str, tf.Variable], values: Mapping[str, Array]) -> None:
    for name, variable in variables.items():
        variable.assign(values[name])
