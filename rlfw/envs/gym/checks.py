"""Finds what in an observation is outside its space, which encoding would cut or alias."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlfw.core.types import Array

_LARGEST = float(np.finfo(np.float32).max)

_Path = tuple[str | int, ...]


class OutOfSpaceError(ValueError):
    """Its message is the part of a sentence that names the key and the value."""


class ShapeError(OutOfSpaceError):
    """A key is missing, or holds too few values or too many."""


class SpaceCheck:
    """Raises `OutOfSpaceError` for an observation that cannot reach the agent as it is.

    A number that is only past its Box's bounds can, so `past_bounds` describes the first one.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._leaves = list(_leaves(space, ()))
        self.past_bounds: str | None = None

    def __call__(self, observation: Any) -> None:
        for leaf in self._leaves:
            self.past_bounds = leaf.check(observation) or self.past_bounds


def _leaves(space: spaces.Space[Any], path: _Path) -> Iterator["_Leaf"]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, part in parts:
            yield from _leaves(part, (*path, key))
    elif isinstance(space, spaces.Box):
        yield _Numbers(space, path, space.low, space.high)
    elif isinstance(space, spaces.Discrete):
        yield _Numbers(space, path, space.start, space.start + space.n - 1)
    elif isinstance(space, spaces.MultiDiscrete):
        yield _Numbers(space, path, space.start, space.start + space.nvec - 1)
    elif isinstance(space, spaces.MultiBinary):
        yield _Numbers(space, path, np.zeros(space.shape), np.ones(space.shape))
    else:
        yield _Leaf(space, path)


class _Leaf:
    """One key of an observation."""

    def __init__(self, space: spaces.Space[Any], path: _Path) -> None:
        self._space, self._path = space, path
        self._name = "observation" + "".join(f"[{key!r}]" for key in path)

    def check(self, observation: Any) -> str | None:
        if (value := self._value(observation)) not in self._space:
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


class _Numbers(_Leaf):
    def __init__(self, space: spaces.Space[Any], path: _Path, low: Any, high: Any) -> None:
        super().__init__(space, path)
        self._dtype = np.dtype(space.dtype)
        self._bound(low, high)

    def _bound(self, low: Any, high: Any) -> None:
        """Finite bounds let one comparison find a NaN or an infinity too."""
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
        outside = ~((self._low <= values) & (values <= self._high))
        return self._judge(values, outside) if outside.any() else None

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

    def _judge(self, values: Array, outside: Array) -> str:
        self._refuse(values, ~np.isfinite(values), "is not a finite number")
        if not isinstance(self._space, spaces.Box):
            self._refuse(values, outside, "is outside its space")
        low, high = _range(self._dtype)
        self._refuse(values, (values < low) | (values > high), "does not fit its type")
        notice = self._entry(values, outside, "is past its bounds")
        self._bound(np.full(values.size, low), np.full(values.size, high))
        return notice

    def _refuse(self, values: Array, wrong: Array, problem: str) -> None:
        if wrong.any():
            raise OutOfSpaceError(self._entry(values, wrong, problem))

    def _entry(self, values: Array, wrong: Array, problem: str) -> str:
        first, shape = int(wrong.argmax()), self._space.shape
        index = f"[{', '.join(map(str, np.unravel_index(first, shape)))}]" if shape else ""
        return f"{self._name}{index} = {values[first]!s}, which {problem} ({self._space})"


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _range(dtype: np.dtype[Any]) -> tuple[float, float]:
    """Of the values that stay whole in `dtype`, and then in float32."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return max(float(limits.min), -_LARGEST), min(float(limits.max), _LARGEST)
