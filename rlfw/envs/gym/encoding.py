"""Turns an env's own observations into the arrays that an agent sees."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlfw.core.errors import UsageError
from rlfw.core.specs import ArraySpec
from rlfw.core.types import Array
from rlfw.envs.gym.checks import OutOfSpaceError, ShapeError, SpaceCheck
from rlfw.envs.gym.making import AnyEnv
from rlfw.envs.settings import GymnasiumSettings

_SMALLEST_PICTURE = 16
_MOST_COLOURS = 4


def encoder_for(env: AnyEnv, rules: GymnasiumSettings) -> "Encoder":
    space = env.observation_space
    if isinstance(space, spaces.Box):
        if rules.pictures == "any" and _is_picture(space, env.unwrapped.observation_space):
            return PictureEncoder(space, rules, _axes(space.shape))
        if rules.pictures == "any" and _was_picture(space, env.unwrapped.observation_space):
            raise UsageError(
                f"The env's wrappers turn its pictures into {space}, which are no frames. Leave "
                "out NormalizeObservation, since the network scales frames itself. Or, for one "
                "long vector, set gymnasium.pictures=none."
            )
        single = len(space.shape) in (2, 3) and min(space.shape[:2]) >= _SMALLEST_PICTURE
        if rules.pictures == "single" and single and space.dtype == np.uint8:
            return PictureEncoder(space, rules, (None, *range(len(space.shape))))
    return Encoder(space, rules)


class Encoder:
    """Flattens an observation to a float vector, with discrete values one-hot."""

    frames = False
    brightest = 255
    recipe = (
        "Flatten the observation with gymnasium.spaces.flatten, which makes discrete values "
        "one-hot, and cast it to float32."
    )

    def __init__(self, space: spaces.Space[Any], rules: GymnasiumSettings) -> None:
        self._space = space
        self.check = SpaceCheck(space) if rules.check_observations else None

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
        """One observation or a batch, as the env gives them. Encoded ones come back as they are."""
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
        """Those of a list of observations, or of a vector env's batch. Empty if it is neither."""
        try:
            if isinstance(batch, Mapping | tuple):
                batched = gymnasium.vector.utils.batch_space(self._space)
                return list(gymnasium.vector.utils.iterate(batched, batch))
            several = not self._space.shape or np.ndim(batch[0]) >= len(self._space.shape)
            return list(batch) if several else []
        except (LookupError, TypeError, ValueError):
            return []


class PictureEncoder(Encoder):
    """Gives uint8 frames, `[stack, height, width]` or with `[channels]`."""

    frames = True

    def __init__(
        self, space: spaces.Box, rules: GymnasiumSettings, axes: tuple[int | None, ...]
    ) -> None:
        """`axes` are the space's, in the frames' order. None is a new one."""
        super().__init__(space, rules)
        self._own_shape, self._order = space.shape, [axis for axis in axes if axis is not None]
        self._shape = tuple(1 if axis is None else space.shape[axis] for axis in axes)
        self._fractions = space.dtype.kind == "f"
        self._factor = 255 / float(space.high.max()) if self._fractions else 1
        if rules.pictures == "any" and not self._fractions:
            self.brightest = int(space.high.max())
        steps = [
            *[f"multiply it by {self._factor:g} and round it"] * self._fractions,
            *[f"transpose its axes to {self._order}"] * (self._order != sorted(self._order)),
            *["give it a first axis of length 1"] * (None in axes),
            "cast it to uint8",
        ]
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
    """Whether it has a picture's shape, and values that a byte can hold."""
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
    """Whether it has a picture's shape and origin, but not its values."""
    of_bytes = isinstance(unwrapped, spaces.Box) and unwrapped.dtype == np.uint8
    as_bytes = spaces.Box(0, 255, space.shape, np.uint8)
    return of_bytes and bool(np.isinf(space.high).all()) and _is_picture(as_bytes, unwrapped)


def _axes(shape: tuple[int, ...]) -> tuple[int | None, ...]:
    """Where the stack, the height, the width and any channels are in `shape`."""
    if len(shape) == 2:
        return None, 0, 1
    first, middle, last = shape[-3:]
    channels_last = last <= _MOST_COLOURS or first == middle or (middle != last and last < first)
    if len(shape) == 3:
        # Channels that come first are a stack as they stand.
        return (None, 0, 1, 2) if channels_last else (0, 1, 2)
    return (0, 1, 2, 3) if channels_last else (0, 2, 3, 1)
