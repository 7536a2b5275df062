"""Names the tensors in a nest, and shows them to a probe from eager code or from a graph."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from rlfw.core.errors import ItemError
from rlfw.core.specs import ArraySpec
from rlfw.core.types import Array
from rlfw.debug.probes.probe import Fields, Probe

Path = tuple[str | int, ...]
_T = TypeVar("_T")


class Layout:
    """The fields of a nest of `tf.TensorSpec`s. Ragged and sparse tensors are left out."""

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
        """Those of a row, which lacks the first `leading` axes."""
        shapes = {name: spec.shape[leading:] for name, spec in self.specs.items()}
        return {
            name: ArraySpec(tuple(shape), np.dtype(self.specs[name].dtype.as_numpy_dtype).name)
            if shape.is_fully_defined()
            else None
            for name, shape in shapes.items()
        }

    def pick(self, nest: Any) -> dict[str, Any]:
        picked = {}
        for name, path in self._paths.items():
            picked[name] = nest
            try:
                for key in path:
                    part = picked[name]
                    picked[name] = getattr(part, str(key)) if _is_named(part) else part[key]
            except (LookupError, AttributeError, TypeError):
                raise ItemError(f"The buffer stores {name}, but the item lacks it.") from None
        return picked

    def accepted(self, nest: Any, leading: tuple[int | None, ...]) -> dict[str, tf.Tensor]:
        """The fields as tensors, once each is known to fit its spec behind `leading`."""
        tensors = {}
        if isinstance(nest, Mapping) and (strays := sorted(nest.keys() - self._keys)):
            raise ItemError(f"The item has {strays[0]}, which the buffer does not store.")
        for name, value in self.pick(nest).items():
            spec = self.specs[name]
            shape = tf.TensorShape(leading).concatenate(spec.shape)
            tensor = tf.convert_to_tensor(value, dtype_hint=spec.dtype)
            if tensor.dtype != spec.dtype or not shape.is_compatible_with(tensor.shape):
                raise ItemError(
                    f"The buffer refuses this item: {name} must be {_spelled(spec.dtype, shape)}, "
                    f"but {_spelled(tensor.dtype, tensor.shape)} came."
                )
            if not tensor.shape.is_fully_defined():  # A graph learns the rest as it runs.
                with tf.name_scope(name.lstrip("_")):
                    tensor = tf.ensure_shape(tensor, shape)
            tensors[name] = tensor
        return tensors


def show(
    probe: Probe, place: str, tensors: Mapping[str, tf.Tensor], leading: int, size: Any = None
) -> list[Any]:
    """The first `leading` axes make the rows. Returns the ops that a graph must wait for."""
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


def after(checks: list[Any], nest: _T) -> _T:
    """`nest`, whose tensors are ready only once `checks` have run."""
    if not checks:
        return nest
    with tf.control_dependencies(checks):
        held: _T = tf.nest.map_structure(
            lambda leaf: tf.identity(leaf) if isinstance(leaf, tf.Tensor) else leaf, nest
        )
    return held


def _is_named(nest: Any) -> bool:
    return isinstance(nest, tuple) and hasattr(nest, "_fields")


def _leaves(nest: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if _is_named(nest):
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


def _spelled(dtype: tf.DType, shape: tf.TensorShape) -> str:
    sizes = ["..."] if shape.rank is None else ["any" if n is None else str(n) for n in shape]
    return f"{dtype.name}[{', '.join(sizes)}]"
