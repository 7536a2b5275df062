"""Evaluates a parsed condition for many rows at once.

A value is a Python number, or an array `[rows, ...]` that behaves as one row's would in NumPy.
"""

import ast
import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rlfw.core.errors import UsageError
from rlfw.core.specs import ArraySpec
from rlfw.core.types import Array
from rlfw.debug.probes.parsing import CONSTANTS, ELEMENTWISE, Parsed, indices_of

Value = Array | float
Rows = Mapping[str, Array]

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.float_power,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}


class Condition:
    """A condition on rows with known fields. A row matches if it holds for any of its elements."""

    def __init__(self, parsed: Parsed, fields: Mapping[str, ArraySpec | None]) -> None:
        """Checks the condition on a row of zeros. A field is None if its shape is not yet known."""
        self._parsed, self.text = parsed, parsed.text
        parsed.check_names(fields)
        specs = {name.id: fields[name.id] for name in parsed.names()}
        known = {name: spec for name, spec in specs.items() if spec}
        if len(known) == len(specs):
            self({name: np.zeros((1, *spec.shape), spec.dtype) for name, spec in known.items()}, 1)

    def __call__(self, rows: Rows, count: int) -> Array:
        """Returns which rows match, as bool `[count]`."""
        with np.errstate(all="ignore"):
            return np.broadcast_to(_reduced(np.any, self._value(self._parsed.tree, rows)), count)

    def _value(self, node: ast.expr, rows: Rows) -> Value:
        try:
            value = self._compute(node, rows)
        except UsageError:
            raise
        except (ValueError, TypeError, OverflowError) as error:
            self._parsed.refuse(node.col_offset, f"It cannot be worked out: {error}.")
        # As a Python number, 0.1 takes the precision of the float32 that it is compared with.
        plain: Value = value.item() if isinstance(value, np.generic) else value
        return plain

    def _compute(self, node: ast.expr, rows: Rows) -> Any:
        value = functools.partial(self._value, rows=rows)
        match node:
            case ast.Constant(value=int() | float() as number):
                return number if number < 2**63 else _as_float(number)
            case ast.Name(id=name):
                return CONSTANTS[name] if name in CONSTANTS else _field(name, rows[name])
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](_signed(value(node.operand)))
            case ast.BinOp():
                left, right = _signed(value(node.left)), _signed(value(node.right))
                return _OPERATORS[type(node.op)](*_broadcastable(left, right))
            case ast.BoolOp():
                return _join_truths(_OPERATORS[type(node.op)], [value(one) for one in node.values])
            case ast.Compare():
                pairs = itertools.pairwise(map(value, [node.left, *node.comparators]))
                tests = zip(node.ops, pairs, strict=True)
                truths = [_OPERATORS[type(op)](*_broadcastable(*pair)) for op, pair in tests]
                return _join_truths(np.logical_and, truths)
            case ast.Subscript():
                return _indexed(value(node.value), indices_of(self._parsed, node))
        assert isinstance(node, ast.Call)
        assert isinstance(node.func, ast.Name)
        return _call(node.func.id, [value(one) for one in node.args])


def _as_float(number: float) -> float:
    with contextlib.suppress(OverflowError):
        return float(number)
    return math.inf


def _field(name: str, array: Array) -> Array:
    if array.dtype.kind in "OSU":
        raise TypeError(f"{name} is text, not a number")
    return array


def _signed(value: Value) -> Value:
    """Casts to a signed type, since pixels would wrap around and booleans would not subtract."""
    if not isinstance(value, np.ndarray):
        return int(value) if isinstance(value, bool) else value
    if value.dtype.kind not in "biu":
        return value
    return value.astype(np.float32 if value.itemsize <= 2 else np.int64, copy=False)


def _broadcastable(*values: Value) -> list[Value]:
    """Inserts axes after the row axis, so that the values' other axes broadcast."""
    shapes = [np.shape(value)[1:] for value in values]
    try:
        rank = len(np.broadcast_shapes(*shapes))
    except ValueError:
        listed = " and ".join(str(list(shape)) for shape in shapes)
        raise ValueError(f"the shapes {listed} do not go together") from None
    return [
        np.expand_dims(value, tuple(range(1, rank - len(shape) + 1))) if np.ndim(value) else value
        for value, shape in zip(values, shapes, strict=True)
    ]


def _join_truths(join: Callable[..., Any], truths: list[Value]) -> Value:
    """Applies `and` or `or`: by element within a shape, and by `any` between shapes."""
    by_shape: dict[tuple[int, ...], Value] = {}
    for truth in truths:
        shape = np.shape(truth)[1:]
        by_shape[shape] = join(by_shape[shape], truth) if shape in by_shape else truth
    truths = list(by_shape.values())
    if len(by_shape.keys() - {()}) > 1:
        truths = [_reduced(np.any, truth) for truth in truths]
    return functools.reduce(join, _broadcastable(*truths))


def _reduced(function: Callable[..., Any], value: Value) -> Any:
    return function(value, axis=tuple(range(1, np.ndim(value))))


def _indexed(value: Value, indices: tuple[int | slice, ...]) -> Array:
    if isinstance(value, np.ndarray):
        with contextlib.suppress(IndexError):
            return value[(slice(None), *indices)]
    raise ValueError(f"the index is beyond the shape {list(np.shape(value)[1:])}")


def _call(name: str, values: list[Value]) -> Any:
    if name in ELEMENTWISE:
        return getattr(np, name)(_signed(values[0]) if name == "abs" else values[0])
    if len(values) > 1:
        return functools.reduce(getattr(np, f"{name}imum"), _broadcastable(*map(_signed, values)))
    if name in ("min", "max", "mean", "std") and 0 in np.shape(values[0])[1:]:
        return np.full(np.shape(values[0])[0], np.nan)
    if name == "mean" and np.result_type(values[0]) == np.uint8:  # Faster than in floats.
        size = math.prod(np.shape(values[0])[1:])
        exact = functools.partial(np.sum, dtype=np.min_scalar_type(255 * size))
        return _reduced(exact, values[0]) / size
    return _reduced(getattr(np, name), values[0])
