"""Puts a probe on TensorFlow's own containers: a dataset, a queue, or TF-Agents' replay buffer."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from rlfw.core.errors import ItemError, UsageError, counted
from rlfw.debug.probes.nests import Layout, after, show
from rlfw.debug.probes.probe import Probe, Request


def probed_dataset(
    dataset: tf.data.Dataset, request: Request, batched: bool | None
) -> tf.data.Dataset:
    _check_places(request, "A dataset", ("sample",))
    layout = Layout(dataset.element_spec)
    if not layout.specs:
        raise UsageError("This dataset's elements hold no plain tensor to probe.")
    leading = int(_looks_batched(dataset, layout) if batched is None else batched)
    probe = Probe(request, layout.fields(leading), dataset, sized=False)
    return _mapped(dataset, lambda element: show(probe, "sample", layout.pick(element), leading))


def _looks_batched(dataset: tf.data.Dataset, layout: Layout) -> bool:
    """In doubt, an element is one item, which matches if any part of it does."""
    shapes = [spec.shape for spec in layout.specs.values()]
    if not all(shape.rank for shape in shapes) or len({shape[0] for shape in shapes} - {None}) > 1:
        return False
    ranks = {shape.rank for shape in shapes}
    return (1 in ranks and len(ranks) > 1) or _was_batched(dataset)


def _was_batched(dataset: tf.data.Dataset) -> bool:
    step = type(dataset).__name__.lower()
    if "batch" in step:
        return "unbatch" not in step
    return any(map(_was_batched, dataset._inputs()))


def _mapped(dataset: tf.data.Dataset, check: Callable[[Any], list[Any]]) -> tf.data.Dataset:
    unpacked = type(dataset.element_spec) is tuple

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def passed(*parts: Any) -> Any:
        element = parts if unpacked else parts[0]
        return after(check(element), element)

    return dataset.map(passed)


class QueueTap:
    def __init__(self, queue: tf.queue.QueueBase, request: Request) -> None:
        _check_places(request, "A queue", ("add", "sample"))
        specs = list(map(tf.TensorSpec, queue.shapes, queue.dtypes))
        spec = dict(zip(queue.names, specs, strict=True)) if queue.names else specs
        self._single = not queue.names and len(specs) == 1
        self._queue, self._layout = queue, Layout(specs[0] if self._single else spec)
        self._probe = Probe(request, self._layout.fields(), queue, sized=True)
        for name in ("enqueue", "enqueue_many", "dequeue", "dequeue_many", "dequeue_up_to"):
            stand_in = self._enqueue if name.startswith("en") else self._dequeue
            setattr(queue, name, functools.partial(stand_in, getattr(queue, name), "_" in name))

    def _enqueue(self, inner: Any, many: bool, vals: Any, name: str | None = None) -> Any:
        item, wanted = vals, len(self._layout.specs)
        if not self._queue.names:
            parts = vals if isinstance(vals, list | tuple) else [vals]
            if len(parts) != wanted:
                raise ItemError(
                    f"The queue stores {counted(wanted, 'tensor')} an item, but {len(parts)} came."
                )
            item = parts[0] if self._single else parts
        tensors = self._layout.accepted(item, (None,) * many)
        with tf.control_dependencies(show(self._probe, "add", tensors, many, self._queue.size())):
            return inner(vals, name)

    def _dequeue(self, inner: Any, many: bool, *arguments: Any, **options: Any) -> Any:
        size = self._queue.size()
        items = inner(*arguments, **options)
        return after(show(self._probe, "sample", self._layout.pick(items), many, size), items)


class ReplayTap:
    """It stands in for the methods behind the public ones, which a driver may already hold."""

    def __init__(self, buffer: Any, request: Request) -> None:
        self._buffer, self._layout = buffer, Layout(buffer.data_spec)
        self._probe = Probe(request, self._layout.fields(), buffer, sized=True)
        for stand_in in (
            *(self._add_batch, self._get_next, self._gather_all, self._clear),
            self._single_deterministic_pass_dataset,
        ):
            name = stand_in.__name__
            plain = tf.autograph.experimental.do_not_convert(stand_in)
            setattr(buffer, name, functools.partial(plain, getattr(buffer, name)))

    def _show(self, place: str, items: Any) -> list[Any]:
        if place not in self._probe.places:
            return []
        tensors = self._layout.pick(items)
        name, spec = next(iter(self._layout.specs.items()))
        leading = tensors[name].shape.rank - spec.shape.rank
        return show(self._probe, place, tensors, leading, self._buffer.num_frames())

    def _add_batch(self, inner: Any, items: Any) -> Any:
        buffer = self._buffer
        tensors = self._layout.accepted(items, (tf.get_static_value(buffer._batch_size),))
        checks = show(self._probe, "add", tensors, 1, buffer.num_frames())
        if "evict" in self._probe.places:
            coming = buffer._get_last_id() + 1
            rows = buffer._get_rows_for_id(coming)
            rows = rows[: tf.where(coming >= buffer._max_length, tf.size(rows), 0)]
            checks += self._show("evict", buffer._data_table.read(rows))
        with tf.control_dependencies(checks):
            return inner(items)

    def _get_next(
        self, inner: Any, sample_batch_size: Any, num_steps: Any, time_stacked: bool
    ) -> Any:
        result = inner(sample_batch_size, num_steps, time_stacked)
        parts = [result[0]] if time_stacked or num_steps is None else result[0]
        return after([check for part in parts for check in self._show("sample", part)], result)

    def _single_deterministic_pass_dataset(self, inner: Any, **options: Any) -> tf.data.Dataset:
        return _mapped(inner(**options), lambda element: self._show("sample", element[0]))

    def _gather_all(self, inner: Any) -> Any:
        items = inner()
        return after(self._show("sample", items), items)

    def _clear(self, inner: Any, *arguments: Any, **options: Any) -> Any:
        checks = []
        if "clear" in self._probe.places:
            checks = self._show("clear", type(self._buffer)._gather_all(self._buffer))
        with tf.control_dependencies(checks):
            return inner(*arguments, **options)


def _check_places(request: Request, kind: str, places: tuple[str, ...]) -> None:
    for place in request.places:
        if place not in places:
            raise UsageError(f"{kind} has no {place}. Probe it at {' or '.join(places)}.")
