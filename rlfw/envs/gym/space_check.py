"""Checks a Gymnasium env's observations against its space, key by key."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlfw.core.types import Array

_LARGEST = float(np.finfo(np.float32).max)

KeyPath = tuple[str | int, ...]
"""The keys and indices that lead into a nested `Dict` or `Tuple`."""


def leaves(
    space: spaces.Space[Any], path: KeyPath = ()
) -> Iterator[tuple[KeyPath, spaces.Space[Any]]]:
    """Yields the spaces inside any `Dict` and `Tuple`, in the order in which they are flattened."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def value_at(value: Any, path: KeyPath) -> Any:
    return functools.reduce(operator.getitem, path, value)


def nested(space: spaces.Space[Any], of_leaf: Callable[[spaces.Space[Any]], Any]) -> Any:
    """Builds a value of `space`, by asking for that of each of its `leaves` in turn."""
    if isinstance(space, spaces.Dict):
        return {key: nested(one, of_leaf) for key, one in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(one, of_leaf) for one in space.spaces)
    return of_leaf(space)


def is_sentence(space: spaces.Space[Any]) -> bool:
    """Whether a space holds text that Gymnasium cannot flatten, as MiniGrid's mission is."""
    of_text = space.dtype is not None and space.dtype.kind == "U"
    return of_text and not isinstance(space, spaces.Text)


class OutOfSpaceError(ValueError):
    """An observation is outside its space. The message is a phrase with the key and the value."""


class ShapeError(OutOfSpaceError):
    """A key is missing, or holds too few values or too many."""


class SpaceCheck:
    """Raises `OutOfSpaceError` for an observation that encoding would cut or alias.

    A number that is only past its Box's bounds is allowed, and `past_bounds` describes the first.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._leaves = [_check_for(leaf, path) for path, leaf in leaves(space)]
        self.past_bounds: str | None = None

    def __call__(self, observation: Any) -> None:
        for leaf in self._leaves:
            self.past_bounds = leaf.check(observation) or self.past_bounds


def _check_for(space: spaces.Space[Any], path: KeyPath) -> "_Leaf":
    if isinstance(space, spaces.Box):
        return _NumericLeaf(space, path, space.low, space.high)
    if isinstance(space, spaces.Discrete):
        return _NumericLeaf(space, path, space.start, space.start + space.n - 1)
    if isinstance(space, spaces.MultiDiscrete):
        return _NumericLeaf(space, path, space.start, space.start + space.nvec - 1)
    if isinstance(space, spaces.MultiBinary):
        return _NumericLeaf(space, path, np.zeros(space.shape), np.ones(space.shape))
    return _Leaf(space, path)


class _Leaf:
    """Checks one key of an observation against its space."""

    def __init__(self, space: spaces.Space[Any], path: KeyPath) -> None:
        self._space, self._path = space, path
        self._name = "observation" + "".join(f"[{key!r}]" for key in path)

    def check(self, observation: Any) -> str | None:
        value = self._value(observation)
        if not (isinstance(value, str) if is_sentence(self._space) else value in self._space):
            raise OutOfSpaceError(f"{self._name} = {value!r}, which is not in {self._space}")
        return None

    def _value(self, observation: Any) -> Any:
        try:
            for key in self._path:
                observation = observation[key]
        except (LookupError, TypeError):
            has = f", only {list(observation)}" if isinstance(observation, Mapping) else ""
            raise ShapeError(f"no {self._name}{has}") from None
        return observation


class _NumericLeaf(_Leaf):
    def __init__(self, space: spaces.Space[Any], path: KeyPath, low: Any, high: Any) -> None:
        super().__init__(space, path)
        self._dtype = np.dtype(space.dtype)
        self._set_bounds(low, high)

    def _set_bounds(self, low: Any, high: Any) -> None:
        # Finite bounds let one comparison find a NaN or an infinity too.
        self._low, self._high = (
            np.ravel(bound).astype(float).clip(-_LARGEST, _LARGEST) for bound in (low, high)
        )
        # A uint8 picture cannot be wrong, and is too large to check for nothing.
        self._always_fits = self._dtype == np.uint8 and (
            self._low.max(initial=0) == 0 and self._high.min(initial=255) == 255
        )

    def check(self, observation: Any) -> str | None:
        values = self._numbers(self._value(observation))
        if self._always_fits and values.dtype == np.uint8:
            return None
        if values.dtype.kind == "f" and self._dtype.kind != "f":
            self._refuse(values, ~np.isfinite(values), "is not a finite number")
            self._refuse(values, values != np.round(values), "is not a whole number")
        inside = (self._low <= values) & (values <= self._high)
        # Counting takes a third of the time of `all`, and this runs at every step of every env.
        if np.count_nonzero(inside) == inside.size:
            return None
        return self._check_out_of_bounds(values, ~inside)

    def _numbers(self, value: Any) -> Array:
        try:
            values = np.asarray(value)
            values = values if values.dtype.kind in "biuf" else values.astype(float)
        except (TypeError, ValueError):
            raise ShapeError(f"{self._name} = {value!r}, which is not in {self._space}") from None
        if values.size != self._low.size or (
            values.ndim > 1 and np.squeeze(values).shape != _squeezed(self._space.shape or ())
        ):
            raise ShapeError(f"{self._name} of the shape {values.shape}, for {self._space}")
        return values.ravel()

    def _check_out_of_bounds(self, values: Array, outside: Array) -> str:
        """Raises unless a Box's values only exceed its bounds, which it describes just once."""
        self._refuse(values, ~np.isfinite(values), "is not a finite number")
        if not isinstance(self._space, spaces.Box):
            self._refuse(values, outside, "is outside its space")
        low, high = _representable_range(self._dtype)
        self._refuse(values, (values < low) | (values > high), "does not fit its type")
        notice = self._describe_entry(values, outside, "is past its bounds")
        self._set_bounds(np.full(values.size, low), np.full(values.size, high))
        return notice

    def _refuse(self, values: Array, wrong: Array, problem: str) -> None:
        if wrong.any():
            raise OutOfSpaceError(self._describe_entry(values, wrong, problem))

    def _describe_entry(self, values: Array, wrong: Array, problem: str) -> str:
        first, shape = int(wrong.argmax()), self._space.shape
        index = f"[{', '.join(map(str, np.unravel_index(first, shape)))}]" if shape else ""
        return f"{self._name}{index} = {values[first]!s}, which {problem} ({self._space})"


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _representable_range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Returns the range of values that survive a cast to `dtype`, and then to float32."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return max(float(limits.min), -_LARGEST), min(float(limits.max), _LARGEST)
