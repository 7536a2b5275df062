"""Checks a Gymnasium env's observations against its space, and encodes them for the agent."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlfw.core.errors import UsageError
from rlfw.core.specs import ArraySpec
from rlfw.core.types import Array
from rlfw.envs.gym.making import AnyEnv
from rlfw.envs.settings import GymnasiumSettings

_LARGEST = float(np.finfo(np.float32).max)

_Path = tuple[str | int, ...]

_SMALLEST_PICTURE = 16
_MOST_COLOURS = 4


class OutOfSpaceError(ValueError):
    """An observation is outside its space. The message is a phrase with the key and the value."""


class ShapeError(OutOfSpaceError):
    """A key is missing, or holds too few values or too many."""


class SpaceCheck:
    """Raises `OutOfSpaceError` for an observation that encoding would cut or alias.

    A number that is only past its Box's bounds is allowed, and `past_bounds` describes the first.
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
        yield _NumericLeaf(space, path, space.low, space.high)
    elif isinstance(space, spaces.Discrete):
        yield _NumericLeaf(space, path, space.start, space.start + space.n - 1)
    elif isinstance(space, spaces.MultiDiscrete):
        yield _NumericLeaf(space, path, space.start, space.start + space.nvec - 1)
    elif isinstance(space, spaces.MultiBinary):
        yield _NumericLeaf(space, path, np.zeros(space.shape), np.ones(space.shape))
    else:
        yield _Leaf(space, path)


class _Leaf:
    """Checks one key of an observation against its space."""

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


class _NumericLeaf(_Leaf):
    def __init__(self, space: spaces.Space[Any], path: _Path, low: Any, high: Any) -> None:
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
        outside = ~((self._low <= values) & (values <= self._high))
        return self._check_out_of_bounds(values, outside) if outside.any() else None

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


def encoder_for(env: AnyEnv, options: GymnasiumSettings) -> "Encoder":
    space = env.observation_space
    if isinstance(space, spaces.Box):
        if options.pictures == "any" and _is_picture(space, env.unwrapped.observation_space):
            return PictureEncoder(space, options, _axes(space.shape))
        if options.pictures == "any" and _was_picture(space, env.unwrapped.observation_space):
            raise UsageError(
                f"The env's wrappers turn its pictures into {space}, which are not frames. Leave "
                "out NormalizeObservation, since the network scales frames itself. Or, for one "
                "long vector, set gymnasium.pictures=none."
            )
        single = len(space.shape) in (2, 3) and min(space.shape[:2]) >= _SMALLEST_PICTURE
        if options.pictures == "single" and single and space.dtype == np.uint8:
            return PictureEncoder(space, options, (None, *range(len(space.shape))))
    return Encoder(space, options)


class Encoder:
    """Flattens an observation to a float vector, with discrete values one-hot."""

    frames = False
    brightest = 255
    recipe = (
        "Flatten the observation with gymnasium.spaces.flatten, which makes discrete values "
        "one-hot, and cast it to float32."
    )

    def __init__(self, space: spaces.Space[Any], options: GymnasiumSettings) -> None:
        self._space = space
        self.check = SpaceCheck(space) if options.check_observations else None

    @property
    def spec(self) -> ArraySpec:
        return ArraySpec((spaces.flatdim(self._space),), "float32")

    def __call__(self, observation: Any) -> Array:
        if self.check:
            self.check(observation)
        return self._encoded(observation)

    def _encoded(self, observation: Any) -> Array:
        return np.array(spaces.flatten(self._space, observation), np.float32)

    def encode(self, given: Any) -> Array:
        """Encodes one of the env's observations, or a batch. Encoded ones pass as they are."""
        if self._is_encoded(given):
            return np.asarray(given)
        check = SpaceCheck(self._space)
        try:
            rows, single = [given], True
            try:
                check(given)
            except ShapeError:
                rows, single = self._rows(given), False
                if not rows:
                    raise
                for row in rows:
                    check(row)
        except OutOfSpaceError as error:
            raise UsageError(f"The policy was given {error}.") from None
        encoded = np.array([self._encoded(row) for row in rows])
        return encoded[0] if single else encoded

    def _is_encoded(self, given: Any) -> bool:
        if isinstance(given, tuple) and isinstance(self._space, spaces.Tuple):
            return False
        try:
            values = np.asarray(given)
        except ValueError:  # It is ragged.
            return False
        if self.spec.shape not in (values.shape, values.shape[1:]):
            return False
        if values.shape == self._space.shape != self.spec.shape:
            return False
        if isinstance(self._space, spaces.Discrete) and values.dtype.kind in "iu":
            # Otherwise it is a batch of as many states as there are.
            return values.ndim == 2 or bool(np.abs(values).sum() == 1)
        return values.dtype.kind in ("biu" if self.frames else "biuf")

    def _rows(self, batch: Any) -> list[Any]:
        """Splits a list of observations or a vector env's batch. Returns `[]` for anything else."""
        try:
            if isinstance(batch, Mapping | tuple):
                batched = gymnasium.vector.utils.batch_space(self._space)
                return list(gymnasium.vector.utils.iterate(batched, batch))
            several = not self._space.shape or np.ndim(batch[0]) >= len(self._space.shape)
            return list(batch) if several else []
        except (LookupError, TypeError, ValueError):
            return []


class PictureEncoder(Encoder):
    """Encodes a picture as uint8 frames, `[stack, height, width]` or with `[channels]`."""

    frames = True

    def __init__(
        self, space: spaces.Box, options: GymnasiumSettings, axes: tuple[int | None, ...]
    ) -> None:
        """`axes` lists the space's axes in the frames' order, with None for a new axis."""
        super().__init__(space, options)
        self._own_shape, self._order = space.shape, [axis for axis in axes if axis is not None]
        self._shape = tuple(1 if axis is None else space.shape[axis] for axis in axes)
        self._fractions = space.dtype.kind == "f"
        self._factor = 255 / float(space.high.max()) if self._fractions else 1
        if options.pictures == "any" and not self._fractions:
            self.brightest = int(space.high.max())
        steps = []
        if self._fractions:
            steps.append(f"multiply it by {self._factor:g} and round it")
        if self._order != sorted(self._order):
            steps.append(f"transpose its axes to {self._order}")
        if None in axes:
            steps.append("give it a first axis of length 1")
        steps.append("cast it to uint8")
        self.recipe = f"Take the picture, and {', then '.join(steps)}. The model scales it."

    @property
    def spec(self) -> ArraySpec:
        return ArraySpec(self._shape, "uint8")

    def _encoded(self, observation: Any) -> Array:
        values = np.reshape(observation, self._own_shape)
        if self._fractions:
            values = np.rint(values * self._factor)
        if self.check and values.dtype != np.uint8 and not 0 <= values.min() <= values.max() < 256:
            worst = values.min() if values.min() < 0 else values.max()
            raise OutOfSpaceError(f"a picture with {worst / self._factor:.3g}, for {self._space}")
        return np.array(values.transpose(self._order), np.uint8, order="C").reshape(self._shape)


def _is_picture(space: spaces.Box, unwrapped: spaces.Space[Any]) -> bool:
    """Says whether `space` has a picture's shape, and values that a byte can hold."""
    if len(space.shape) not in (2, 3, 4):
        return False
    _, height, width, *_ = (space.shape[axis or 0] for axis in _axes(space.shape))
    if min(height, width) < _SMALLEST_PICTURE or space.low.min() < 0:
        return False
    if space.dtype.kind != "f":
        return bool(0 < space.high.max() <= 255)
    # A matrix of fractions is more often a table than a picture.
    could_be = len(space.shape) > 2 or unwrapped.dtype == np.uint8
    return bool((space.high == 255).all() or (could_be and (space.high == 1).all()))


def _was_picture(space: spaces.Box, unwrapped: spaces.Space[Any]) -> bool:
    """Says whether `space` is a picture that a wrapper has made unbounded."""
    of_bytes = isinstance(unwrapped, spaces.Box) and unwrapped.dtype == np.uint8
    as_bytes = spaces.Box(0, 255, space.shape, np.uint8)
    return of_bytes and bool(np.isinf(space.high).all()) and _is_picture(as_bytes, unwrapped)


def _axes(shape: tuple[int, ...]) -> tuple[int | None, ...]:
    """Returns the axes of the stack, the height, the width and any channels in `shape`."""
    if len(shape) == 2:
        return None, 0, 1
    first, middle, last = shape[-3:]
    channels_last = last <= _MOST_COLOURS or first == middle or (middle != last and last < first)
    if len(shape) == 3:
        # Channels that come first are a stack as they stand.
        return (None, 0, 1, 2) if channels_last else (0, 1, 2)
    return (0, 1, 2, 3) if channels_last else (0, 2, 3, 1)
