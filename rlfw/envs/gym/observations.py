"""Encodes a Gymnasium env's observations for the agent: as a vector, frames or named arrays."""

import functools
import itertools
import re
import zlib
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlfw.core.errors import UsageError
from rlfw.core.specs import ArraySpec, ObservationSpec
from rlfw.core.types import Array, Values, map_arrays
from rlfw.envs.gym.making import AnyEnv
from rlfw.envs.gym.space_check import (
    KeyPath,
    OutOfSpaceError,
    ShapeError,
    SpaceCheck,
    is_sentence,
    leaves,
    nested,
    value_at,
)
from rlfw.envs.settings import GymnasiumSettings

_SMALLEST_PICTURE = 16
_MOST_COLOURS = 4
_WORD_SLOTS = 128


def encoder_for(env: AnyEnv, options: GymnasiumSettings) -> "Encoder":
    space = env.observation_space
    if options.pictures == "any" and any(_is_nested_picture(*leaf) for leaf in leaves(space)):
        return NamedEncoder(space, options)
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
    brightest: int | Mapping[str, int] = 255
    recipe = (
        "Flatten the observation with gymnasium.spaces.flatten, which makes discrete values "
        "one-hot, and cast it to float32."
    )

    def __init__(self, space: spaces.Space[Any], options: GymnasiumSettings) -> None:
        self._space = space
        self.check = SpaceCheck(space) if options.check_observations else None
        self._leaves = list(leaves(space))
        self._flatten = spaces.flatten.dispatch(type(space))  # Once, and not at every step.
        self._has_text = any(is_sentence(leaf) for _, leaf in self._leaves)
        if self._has_text:
            self.recipe += (
                f" A text is {_WORD_SLOTS} numbers: in lower case, each word, and each two"
                f" neighbours joined by a space, adds 1 at its CRC-32 modulo {_WORD_SLOTS}."
            )

    @property
    def spec(self) -> ObservationSpec:
        sizes = (_WORD_SLOTS if is_sentence(s) else spaces.flatdim(s) for _, s in self._leaves)
        return ArraySpec((int(sum(sizes)),), "float32")

    def __call__(self, observation: Any) -> Values:
        if self.check:
            self.check(observation)
        return self._encoded(observation)

    def _encoded(self, observation: Any) -> Values:
        if not self._has_text:
            return np.array(self._flatten(self._space, observation), np.float32)
        values = ((leaf, value_at(observation, path)) for path, leaf in self._leaves)
        parts = [_word_counts(x) if is_sentence(s) else spaces.flatten(s, x) for s, x in values]
        return np.concatenate(list(map(np.asarray, parts)), dtype=np.float32)

    def encode(self, given: Any) -> Values:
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
        encoded = [self._encoded(row) for row in rows]
        return encoded[0] if single else map_arrays(lambda *arrays: np.array(arrays), *encoded)

    def decode(self, values: Values) -> Any:
        """Undoes the encoding of one observation."""
        if self._has_text:
            raise UsageError("This env's observations hold text, which is lost in their encoding.")
        return spaces.unflatten(self._space, values)

    def _is_encoded(self, given: Any) -> bool:
        spec = self.spec
        if not isinstance(spec, ArraySpec):
            return False
        if isinstance(given, tuple) and isinstance(self._space, spaces.Tuple):
            return False
        try:
            values = np.asarray(given)
        except ValueError:  # It is ragged.
            return False
        if spec.shape not in (values.shape, values.shape[1:]):
            return False
        if values.shape == self._space.shape != spec.shape:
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

    def decode(self, values: Values) -> Array:
        picture = values.reshape([self._own_shape[axis] for axis in self._order])
        return np.asarray(
            picture.transpose(np.argsort(self._order)) / self._factor, self._space.dtype
        )


class NamedEncoder(Encoder):
    """Encodes a `Dict` or a `Tuple` that holds pictures as named arrays, one for each key."""

    def __init__(self, space: spaces.Space[Any], options: GymnasiumSettings) -> None:
        super().__init__(space, options)
        self._parts: dict[str, tuple[KeyPath, Encoder]] = {}
        for path, leaf in self._leaves:
            # A name is also that of a probe's field, and of an export's input.
            name = re.sub(r"[^a-z0-9]", "_", "_".join(map(str, path)).lower())
            while name in self._parts:
                name += "_"
            if isinstance(leaf, spaces.Box) and _is_nested_picture(path, leaf):
                self._parts[name] = path, PictureEncoder(leaf, options, _axes(leaf.shape))
            else:
                self._parts[name] = path, Encoder(leaf, options)
        parts = self._parts.items()
        self.brightest = {name: part.brightest for name, (_, part) in parts if part.frames}  # type: ignore[misc]
        self.recipe = " ".join(
            f"For observation_{name}, from the key {list(path)}: {part.recipe}"
            for name, (path, part) in parts
        )

    @property
    def spec(self) -> ObservationSpec:
        return {name: part.spec for name, (_, part) in self._parts.items()}  # type: ignore[misc]

    def _encoded(self, observation: Any) -> Values:
        parts = self._parts.items()
        return {name: part._encoded(value_at(observation, path)) for name, (path, part) in parts}

    def decode(self, values: Values) -> Any:
        parts = (part.decode(values[name]) for name, (_, part) in self._parts.items())
        return nested(self._space, lambda _: next(parts))


@functools.lru_cache(4096)
def _word_counts(text: str) -> Array:
    """Counts a text's words and pairs of words in a fixed number of slots, by their hashes."""
    words = re.findall(r"\w+", text.lower())
    terms = [*words, *map(" ".join, itertools.pairwise(words))]
    slots = np.array([zlib.crc32(term.encode()) % _WORD_SLOTS for term in terms], int)
    return np.bincount(slots, minlength=_WORD_SLOTS)


def _is_nested_picture(path: KeyPath, space: spaces.Space[Any]) -> bool:
    return bool(path) and isinstance(space, spaces.Box) and _is_picture(space, space)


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
