"""Maps a Gymnasium action space to an action spec, and finds an env's action masks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rlfw.core.errors import UsageError
from rlfw.core.specs import ActionSpec, Continuous, Discrete, MultiDiscrete
from rlfw.core.types import Array
from rlfw.envs.gym.making import AnyEnv
from rlfw.envs.gym.space_check import leaves, nested, value_at

_INFINITE = 1e30  # Some envs write "no bound" as the largest float.
_MOST_CHOICES = 100_000
MASK = "action_mask"


class ActionAdapter:
    """Gives agents one flat spec for an action space, and gives the env actions of its own form."""

    def __init__(self, space: spaces.Space[Any], name: str) -> None:
        self._space = space
        parts = [leaf for _, leaf in leaves(space)]
        real = [_is_real(part) for part in parts]
        bounds = [_bounds(part) for part in parts]
        if not parts or any(one is None for one in bounds):
            raise UsageError(
                f"{name} has actions of no fixed form, {space}. Wrap the env so that it takes a "
                "Discrete, MultiDiscrete, MultiBinary or Box."
            )
        if any(real) and not all(real):
            raise UsageError(
                f"{name} mixes discrete and continuous actions, {space}, which no agent can "
                "choose. Wrap the env so that it takes one kind."
            )
        low, high = np.concatenate(bounds, axis=1)
        self._low = low
        self._part_starts = np.cumsum([one.shape[1] for one in bounds])[:-1]
        self.spec: ActionSpec
        if all(real):
            low[low < -_INFINITE], high[high > _INFINITE] = -np.inf, np.inf
            self.spec = Continuous(tuple(low.tolist()), tuple(high.tolist()))
        elif isinstance(space, spaces.Discrete):
            self.spec = Discrete(int(space.n))
        elif (counts := high - low + 1).sum() <= _MOST_CHOICES:
            self.spec = MultiDiscrete(tuple(counts.astype(int).tolist()))
        else:
            raise UsageError(
                f"{name} takes whole numbers with over {_MOST_CHOICES:,} values in all, {space}. "
                "Narrow the bounds, or wrap the env so that it takes a Box of floats."
            )

    def __call__(self, action: Any) -> Any:
        """Converts one action to the space's structure, shape, offset, dtype and bounds."""
        if isinstance(self.spec, Discrete):
            return int(self._low[0]) + int(action)
        flat = action if isinstance(self.spec, Continuous) else self._low + action
        if isinstance(self._space, spaces.Dict | spaces.Tuple):
            parts = iter(np.split(flat, self._part_starts))
            return nested(self._space, lambda leaf: _in_form(leaf, next(parts)))
        return _in_form(self._space, flat)

    def inverse(self, action: Any) -> Array:
        """Converts one of the env's own actions to the flat form of `spec`."""
        parts = [np.ravel(value_at(action, path)) for path, _ in leaves(self._space)]
        flat = np.concatenate(parts) - (0 if isinstance(self.spec, Continuous) else self._low)
        return np.reshape(flat, self.spec.array.shape)


def _is_real(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.dtype.kind == "f"


def _bounds(space: spaces.Space[Any]) -> Any:
    """Returns the lowest and highest value of each entry, `[2, entries]`, if there are such."""
    match space:
        case spaces.Box():
            low, high = space.low, space.high
        case spaces.Discrete():
            low, high = np.array(space.start), np.array(space.start + space.n - 1)
        case spaces.MultiDiscrete():
            low, high = space.start, space.start + space.nvec - 1
        case spaces.MultiBinary():
            low, high = np.zeros(space.shape), np.ones(space.shape)
        case _:
            return None
    return np.array([low.ravel(), high.ravel()], float)


def _in_form(space: spaces.Space[Any], part: Array) -> Any:
    if isinstance(space, spaces.Discrete):
        return int(part[0])
    value = part.reshape(space.shape or ()).astype(space.dtype)
    if isinstance(space, spaces.Box):  # Rounding to float32 may have moved a bound.
        return np.asarray(np.minimum(np.maximum(value, space.low), space.high))
    return value


MaskSource = Callable[[Any, Mapping[str, Any]], Any]
"""Reads the action mask that goes with an observation and its `info`, or returns None."""


def mask_source(env: AnyEnv, observation: Any, info: Mapping[str, Any]) -> MaskSource | None:
    """Finds by which of the three conventions an env gives its mask, from its first reset."""
    if isinstance(observation, Mapping) and MASK in observation:
        return lambda observation, _: observation.get(MASK)
    if isinstance(info, Mapping) and MASK in info:
        return lambda _, info: info.get(MASK)
    if env.has_wrapper_attr("action_masks") and callable(env.get_wrapper_attr("action_masks")):
        method = env.get_wrapper_attr("action_masks")
        return lambda *_: method()
    return None


def flat_mask(given: Any, spec: ActionSpec) -> Array:
    """Returns one mask as a flat array of bools. Raises `ValueError` with a phrase on any fault.

    For a multi-discrete action, it takes one mask for each entry, or those masks end to end.
    """
    assert not isinstance(spec, Continuous)
    if given is None:
        raise ValueError("no action mask, though its first reset had one")
    nested = isinstance(given, tuple | list) and len(given) and np.ndim(given[0])
    values = np.concatenate([np.ravel(one) for one in given]) if nested else np.ravel(given)
    if len(values) != sum(spec.counts):
        raise ValueError(f"an action mask of {len(values)} entries, for {sum(spec.counts)} actions")
    mask = values.astype(bool)
    if (mask != values).any():
        raise ValueError(f"an action mask with {values[mask != values][0]}, not only 0 and 1")
    if not np.logical_or.reduceat(mask, np.cumsum([0, *spec.counts[:-1]])).all():
        raise ValueError("an action mask that allows no action")
    return mask
