"""What agents need to write a graph, trace it once, and pass NumPy arrays in and out."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from rlfw.agents import transfer
from rlfw.core.specs import Device, ObservationSpec
from rlfw.core.types import ALIGNMENT, Array, aligned_bytes

_SHARE_FROM_BYTES = 2**19
_ROUND_ROWS = 16


class Graph:
    """A concrete function, which cannot be traced again.

    One that is made while TensorFlow runs functions eagerly is never traced.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *signature: Any,
        device: Device,
        xla_wins: bool = False,
        shapes_vary: bool = False,
    ) -> None:
        """`xla_wins` is about a CPU. Where `shapes_vary`, XLA would compile for each anew."""
        self._device = device.name
        self._function, self._signature = function, signature
        self._specs = [spec for spec in tf.nest.flatten(signature) if spec is not None]
        self._eager = tf.config.functions_run_eagerly()
        xla = bool(device.xla) if shapes_vary else device.compiles(xla_wins)
        self._compiled = xla and not self._eager
        self._packs = self._compiled and device.is_gpu and bool(self._specs)
        if self._eager:
            return
        with tf.device(self._device):
            traced = tf.function(function, jit_compile=xla and not self._packs, autograph=False)
            self.concrete = self._called = traced.get_concrete_function(*signature)
            if xla and not self._packs:
                self._called = _caller_of(self.concrete, *signature)
        outputs = self.concrete.structured_outputs
        self._named_outputs = dict(sorted(outputs.items())) if isinstance(outputs, dict) else None
        self._unpacking: dict[transfer.Shapes, Any] = {}

    def __call__(self, *arguments: Any) -> Any:
        """Takes the signature's arrays in its order, with None where it has None.

        Gives one tensor or a list of them, on the device, or a dict of NumPy arrays.
        """
        return self.upload(*arguments)()

    def by_row(self, *arguments: Any, usual_rows: int) -> dict[str, Array]:
        """Calls a graph whose inputs and named outputs are all `[rows, ...]`.

        XLA compiles again for each number of rows, so an unusual one is padded to a round one.
        """
        rows = len(next(array for array in tf.nest.flatten(arguments) if array is not None))
        size = rows + -rows % _ROUND_ROWS if self._compiled and rows != usual_rows else rows
        if size == rows:
            outputs: dict[str, Array] = self(*arguments)
            return outputs
        padded = map_tensors(lambda x: np.resize(x, (size, *x.shape[1:])), arguments)
        return {name: array[:rows] for name, array in self(*padded).items()}

    def upload(self, *arguments: Any) -> Callable[[], Any]:
        """Returns the call, ready to be made. A compiled graph on a GPU takes one transfer."""
        arrays = [array for array in tf.nest.flatten(arguments) if array is not None]
        if self._eager:
            return functools.partial(self._run_eagerly, map(_as_tensor, arrays))
        if not self._packs:
            return functools.partial(self._run, self._called, list(map(_as_tensor, arrays)))
        data = _as_tensor(transfer.pack_inputs(arrays, self._specs))
        shapes = tuple(array.shape for array in arrays)
        with tf.device(self._device):
            data = tf.identity(data)
        return functools.partial(self._run_packed, data, shapes)

    def _run(self, called: Any, tensors: list[tf.Tensor]) -> Any:
        with tf.device(self._device):
            # Calling the function would match the arguments to its signature, at twice the cost.
            outputs = tf.raw_ops.StatefulPartitionedCall(
                args=[*tensors, *called.captured_inputs],
                Tout=[output.dtype for output in called.outputs],
                f=called,
            )
        if not self._named_outputs:
            return outputs[0] if len(outputs or ()) == 1 else outputs
        if self._packs:
            return transfer.unpack_outputs(outputs[0].numpy(), self._named_outputs)
        return {name: one.numpy() for name, one in zip(self._named_outputs, outputs, strict=True)}

    def _run_packed(self, data: tf.Tensor, shapes: transfer.Shapes) -> Any:
        def unpacked(data: tf.Tensor) -> Any:
            tensors = transfer.unpack_inputs(data, shapes, self._specs)
            outputs = self.concrete(*self._arguments(iter(tensors)))
            return transfer.pack_outputs(outputs) if self._named_outputs else outputs

        if shapes not in self._unpacking:  # XLA compiles for each set of shapes in any case.
            signature = tf.TensorSpec(data.shape, tf.uint8)
            with tf.device(self._device):
                compiled = tf.function(unpacked, jit_compile=True, autograph=False)
                self._unpacking[shapes] = _caller_of(compiled, signature)
        return self._run(self._unpacking[shapes], [data])

    def _run_eagerly(self, tensors: Iterator[tf.Tensor]) -> Any:
        with tf.device(self._device):
            outputs = self._function(*self._arguments(tensors))
        return map_tensors(np.array, outputs) if isinstance(outputs, dict) else outputs

    def _arguments(self, tensors: Iterator[tf.Tensor]) -> Any:
        return map_tensors(lambda _: next(tensors), self._signature)


def _caller_of(compiled: Callable[..., Any], *signature: Any) -> Any:
    """Wraps a function, since only a call from inside a graph carries the order to compile."""
    caller = tf.function(lambda *tensors: compiled(*tensors), autograph=False)
    return caller.get_concrete_function(*signature)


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
