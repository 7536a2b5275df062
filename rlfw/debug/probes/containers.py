"""Puts a probe on TensorFlow's own containers: a dataset, a queue, or TF-Agents' replay buffer."""

import functools
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from rlfw import private_apis
from rlfw.core.errors import ItemError, UsageError, counted
from rlfw.core.specs import ArraySpec
from rlfw.core.types import Array
from rlfw.debug.probes.probe import Fields, Probe, Request

Path = tuple[str | int, ...]
_T = TypeVar("_T")


class _Layout:
    """Names the tensors in a nest of `tf.TensorSpec`s. Ragged and sparse ones are left out."""

    def __init__(self, spec: Any) -> None:
        leaves = {path: leaf for path, leaf in _leaves(spec) if isinstance(leaf, tf.TensorSpec)}
        short = {path: _short_name(path, leaf) for path, leaf in leaves.items()}
        uses = Counter(short.values())
        self._paths = {
            _identifier(name if name and uses[name] == 1 else "_".join(map(str, path))): path
            for path, name in short.items()
        }
        self._keys = set(spec) if isinstance(spec, Mapping) else set(getattr(spec, "_fields", ()))
        self.specs = {name: leaves[path] for name, path in self._paths.items()}

    def fields(self, leading: int = 0) -> Fields:
        """Returns the fields of one row, which lacks the first `leading` axes."""
        shapes = {name: spec.shape[leading:] for name, spec in self.specs.items()}
        return {
            name: ArraySpec(tuple(shape), np.dtype(self.specs[name].dtype.as_numpy_dtype).name)
            if shape.is_fully_defined()
            else None
            for name, shape in shapes.items()
        }

    def extract(self, nest: Any) -> dict[str, Any]:
        picked = {}
        for name, path in self._paths.items():
            picked[name] = nest
            try:
                for key in path:
                    part = picked[name]
                    picked[name] = getattr(part, str(key)) if _is_namedtuple(part) else part[key]
            except (LookupError, AttributeError, TypeError):
                raise ItemError(f"The buffer stores {name}, but the item lacks it.") from None
        return picked

    def validate(self, nest: Any, leading: tuple[int | None, ...]) -> dict[str, tf.Tensor]:
        """Returns an item's fields as tensors, or raises `ItemError` if one does not fit its spec.

        `leading` is the shape of the axes that come before the spec's.
        """
        tensors = {}
        if isinstance(nest, Mapping) and (strays := sorted(nest.keys() - self._keys)):
            raise ItemError(f"The item has {strays[0]}, which the buffer does not store.")
        for name, value in self.extract(nest).items():
            spec = self.specs[name]
            shape = tf.TensorShape(leading).concatenate(spec.shape)
            tensor = tf.convert_to_tensor(value, dtype_hint=spec.dtype)
            if tensor.dtype != spec.dtype or not shape.is_compatible_with(tensor.shape):
                wanted = _format_spec(spec.dtype, shape)
                given = _format_spec(tensor.dtype, tensor.shape)
                raise ItemError(
                    f"The buffer refuses this item: {name} must be {wanted}, but {given} came."
                )
            if not tensor.shape.is_fully_defined():  # A graph learns the rest as it runs.
                with tf.name_scope(name.lstrip("_")):
                    tensor = tf.ensure_shape(tensor, shape)
            tensors[name] = tensor
        return tensors


def probed_dataset(
    dataset: tf.data.Dataset, request: Request, batched: bool | None
) -> tf.data.Dataset:
    _check_places(request, "A dataset", ("sample",))
    layout = _Layout(dataset.element_spec)
    if not layout.specs:
        raise UsageError("This dataset's elements hold no plain tensor to probe.")
    leading = int(_looks_batched(dataset, layout) if batched is None else batched)
    probe = Probe(request, layout.fields(leading), dataset, sized=False)
    return _mapped(
        dataset, lambda element: _run_probe(probe, "sample", layout.extract(element), leading)
    )


def _looks_batched(dataset: tf.data.Dataset, layout: _Layout) -> bool:
    """Guesses whether elements are batches. In doubt, an element is one item."""
    shapes = [spec.shape for spec in layout.specs.values()]
    if not all(shape.rank for shape in shapes) or len({shape[0] for shape in shapes} - {None}) > 1:
        return False
    ranks = {shape.rank for shape in shapes}
    return (1 in ranks and len(ranks) > 1) or _was_batched(dataset)


def _was_batched(dataset: tf.data.Dataset) -> bool:
    step = type(dataset).__name__.lower()
    if "batch" in step:
        return "unbatch" not in step
    return any(map(_was_batched, private_apis.dataset_inputs(dataset)))


def _mapped(dataset: tf.data.Dataset, check: Callable[[Any], list[Any]]) -> tf.data.Dataset:
    unpacked = type(dataset.element_spec) is tuple

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def passed(*parts: Any) -> Any:
        element = parts if unpacked else parts[0]
        return _after(check(element), element)

    return dataset.map(passed)


class QueueTap:
    """Probes a `tf.queue`, by wrapping its methods in place."""

    def __init__(self, queue: tf.queue.QueueBase, request: Request) -> None:
        _check_places(request, "A queue", ("add", "sample"))
        specs = list(map(tf.TensorSpec, queue.shapes, queue.dtypes))
        spec = dict(zip(queue.names, specs, strict=True)) if queue.names else specs
        self._single = not queue.names and len(specs) == 1
        self._queue, self._layout = queue, _Layout(specs[0] if self._single else spec)
        self._probe = Probe(request, self._layout.fields(), queue, sized=True)
        for name, wrapper, many in (
            ("enqueue", self._enqueue, False),
            ("enqueue_many", self._enqueue, True),
            ("dequeue", self._dequeue, False),
            ("dequeue_many", self._dequeue, True),
            ("dequeue_up_to", self._dequeue, True),
        ):
            setattr(queue, name, functools.partial(wrapper, getattr(queue, name), many))

    def _enqueue(self, inner: Any, many: bool, vals: Any, name: str | None = None) -> Any:
        item, wanted = vals, len(self._layout.specs)
        if not self._queue.names:
            parts = vals if isinstance(vals, list | tuple) else [vals]
            if len(parts) != wanted:
                raise ItemError(
                    f"The queue stores {counted(wanted, 'tensor')} an item, but {len(parts)} came."
                )
            item = parts[0] if self._single else parts
        tensors = self._layout.validate(item, (None,) if many else ())
        with tf.control_dependencies(
            _run_probe(self._probe, "add", tensors, many, self._queue.size())
        ):
            return inner(vals, name)

    def _dequeue(self, inner: Any, many: bool, *arguments: Any, **options: Any) -> Any:
        size = self._queue.size()
        items = inner(*arguments, **options)
        return _after(
            _run_probe(self._probe, "sample", self._layout.extract(items), many, size), items
        )


class ReplayTap:
    """Probes a `TFUniformReplayBuffer`, by wrapping its methods in place.

    The private methods are wrapped, since a driver may already hold the public ones.
    """

    def __init__(self, buffer: Any, request: Request) -> None:
        self._buffer, self._layout = buffer, _Layout(buffer.data_spec)
        self._probe = Probe(request, self._layout.fields(), buffer, sized=True)
        for wrapper in (
            *(self._add_batch, self._get_next, self._gather_all, self._clear),
            self._single_deterministic_pass_dataset,
        ):
            name = wrapper.__name__
            plain = tf.autograph.experimental.do_not_convert(wrapper)
            setattr(buffer, name, functools.partial(plain, getattr(buffer, name)))

    def _check_items(self, place: str, items: Any) -> list[Any]:
        if place not in self._probe.places:
            return []
        tensors = self._layout.extract(items)
        name, spec = next(iter(self._layout.specs.items()))
        leading = tensors[name].shape.rank - spec.shape.rank
        return _run_probe(self._probe, place, tensors, leading, self._buffer.num_frames())

    def _add_batch(self, inner: Any, items: Any) -> Any:
        buffer = self._buffer
        rows = tf.get_static_value(private_apis.replay_buffer_batch_size(buffer))
        tensors = self._layout.validate(items, (rows,))
        checks = _run_probe(self._probe, "add", tensors, 1, buffer.num_frames())
        if "evict" in self._probe.places:
            checks += self._check_items("evict", private_apis.replay_buffer_next_evicted(buffer))
        with tf.control_dependencies(checks):
            return inner(items)

    def _get_next(
        self, inner: Any, sample_batch_size: Any, num_steps: Any, time_stacked: bool
    ) -> Any:
        result = inner(sample_batch_size, num_steps, time_stacked)
        parts = [result[0]] if time_stacked or num_steps is None else result[0]
        return _after(
            [check for part in parts for check in self._check_items("sample", part)], result
        )

    def _single_deterministic_pass_dataset(self, inner: Any, **options: Any) -> tf.data.Dataset:
        return _mapped(inner(**options), lambda element: self._check_items("sample", element[0]))

    def _gather_all(self, inner: Any) -> Any:
        items = inner()
        return _after(self._check_items("sample", items), items)

    def _clear(self, inner: Any, *arguments: Any, **options: Any) -> Any:
        checks = []
        if "clear" in self._probe.places:
            checks = self._check_items("clear", type(self._buffer)._gather_all(self._buffer))
        with tf.control_dependencies(checks):
            return inner(*arguments, **options)


def _check_places(request: Request, kind: str, places: tuple[str, ...]) -> None:
    for place in request.places:
        if place not in places:
            raise UsageError(f"{kind} has no {place}. Probe it at {' or '.join(places)}.")


def _run_probe(
    probe: Probe, place: str, tensors: Mapping[str, tf.Tensor], leading: int, size: Any = None
) -> list[Any]:
    """Runs a probe on tensors, eagerly or in a graph, and returns the ops to wait for.

    The first `leading` axes make the rows.
    """
    if place not in probe.places:
        return []
    names, sized = list(tensors), size is not None

    def check(size: Array, *values: Array) -> bool:
        # NumPy's files have no type for bfloat16.
        arrays = (x.astype("f4") if x.dtype.kind == "V" else x for x in map(np.asarray, values))
        rows = (x.reshape(math.prod(x.shape[:leading]), *x.shape[leading:]) for x in arrays)
        probe.check(place, dict(zip(names, rows, strict=True)), int(size) if sized else None)
        return True

    arguments = [size if sized else 0, *tensors.values()]
    if tf.executing_eagerly():  # Directly, so that an error keeps its class.
        check(*map(np.asarray, arguments))
        return []
    return [tf.numpy_function(check, arguments, tf.bool, name=f"probe_at_{place}")]


def _after(checks: list[Any], nest: _T) -> _T:
    """Returns `nest`, with tensors that are ready only once `checks` have run."""
    if not checks:
        return nest
    with tf.control_dependencies(checks):
        held: _T = tf.nest.map_structure(
            lambda leaf: tf.identity(leaf) if isinstance(leaf, tf.Tensor) else leaf, nest
        )
    return held


def _is_namedtuple(nest: Any) -> bool:
    return isinstance(nest, tuple) and hasattr(nest, "_fields")


def _leaves(nest: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if _is_namedtuple(nest):
        nest = {name: getattr(nest, name) for name in nest._fields}
    if not isinstance(nest, Mapping | list | tuple):
        yield path, nest
        return
    for key, part in nest.items() if isinstance(nest, Mapping) else enumerate(nest):
        yield from _leaves(part, (*path, key))


def _short_name(path: Path, spec: tf.TensorSpec) -> str:
    return "_".join(key for key in path if isinstance(key, str)) or spec.name or ""


def _identifier(name: str) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return name if name.isidentifier() else f"item_{name}".rstrip("_")


def _format_spec(dtype: tf.DType, shape: tf.TensorShape) -> str:
    sizes = ["..."] if shape.rank is None else ["any" if n is None else str(n) for n in shape]
    return f"{dtype.name}[{', '.join(sizes)}]"
