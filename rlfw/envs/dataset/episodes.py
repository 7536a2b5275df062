"""Reads recorded episodes in the form that an agent learns from, and checks them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rlfw.core.errors import UsageError
from rlfw.core.specs import Continuous
from rlfw.core.types import Array, Values, first_not_finite, map_arrays
from rlfw.envs.dataset.files import Dataset
from rlfw.envs.gym.actions import MASK, ActionAdapter
from rlfw.envs.gym.observations import encoder_for
from rlfw.envs.gym.space_check import OutOfSpaceError, leaves, nested, value_at
from rlfw.envs.settings import GYMNASIUM

_CACHE_BYTES = 2**29


class RecordedEpisode(NamedTuple):
    observations: Values
    """`[steps + 1, ...]`, as are the masks."""
    masks: Array | None
    actions: Array
    rewards: Array
    terminations: Array


class RecordedEpisodes:
    """The episodes of some data sets with the same spaces, numbered through them all."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        first, *others = datasets
        self.spaces = first.storage.observation_space, first.storage.action_space
        for other in others:
            if (other.storage.observation_space, other.storage.action_space) != self.spaces:
                raise UsageError(f"{first.path} and {other.path} have other spaces. Name one.")
        self._places = [(one, n) for one in datasets for n in range(one.storage.total_episodes)]
        self.steps: int = sum(one.storage.total_steps for one in datasets)
        stand_in: gymnasium.Env[Any, Any] = gymnasium.Env()
        stand_in.observation_space = self.spaces[0]
        self.encoder = encoder_for(stand_in, GYMNASIUM.get())
        self.actions = ActionAdapter(self.spaces[1], str(first.path))
        maskable = GYMNASIUM.get().action_masks and not isinstance(self.actions.spec, Continuous)
        self.masked = maskable and _masks_in(first.episode(0)) is not None
        size = 4 * gymnasium.spaces.flatdim(self.spaces[0]) * self.steps / len(self)
        self.read = functools.lru_cache(int(_CACHE_BYTES / size))(self._read)

    def __len__(self) -> int:
        return len(self._places)

    @functools.cached_property
    def mean_return(self) -> float:
        return float(np.mean([np.sum(one.episode(n)["rewards"]) for one, n in self._places]))

    def _read(self, number: int) -> RecordedEpisode:
        dataset, own_number = self._places[number]
        try:
            return self._converted(dataset.episode(own_number))
        except (OutOfSpaceError, ValueError, TypeError, IndexError) as fault:
            if isinstance(fault, UsageError):
                raise
            raise UsageError(f"Episode {own_number} of {dataset.path} has {fault}.") from fault

    def _converted(self, episode: dict[str, Any]) -> RecordedEpisode:
        steps, spec = len(episode["rewards"]), self.actions.spec
        seen = _rows(self.spaces[0], episode["observations"], steps + 1, "observations")
        taken = _rows(self.spaces[1], episode["actions"], steps, "actions")
        if not steps or len(episode["terminations"]) != steps:
            raise ValueError(f"{steps} rewards and {len(episode['terminations'])} terminations")
        observations = map_arrays(lambda *rows: np.array(rows), *map(self.encoder, seen))
        actions = np.array([*map(self.actions.inverse, taken)])
        rewards = np.asarray(episode["rewards"], np.float32).reshape(steps)
        named = {"observations": observations, "actions": actions, "rewards": rewards}
        if entry := next(filter(None, map(first_not_finite, named, named.values())), None):
            raise ValueError(f"{entry}, which is not a finite number")
        if isinstance(spec, Continuous):
            actions = spec.clip(actions)  # Many recordings hold them from before the env did so.
        elif not spec.contains(actions):
            raise ValueError(f"an action outside {self.spaces[1]}")
        masks = _masks_in(episode) if self.masked else None
        if self.masked and np.shape(masks) != (steps + 1, sum(spec.counts)):  # type: ignore[union-attr, arg-type]
            raise ValueError("no action mask for each observation, as the first episode has")
        terminations = np.asarray(episode["terminations"], bool).reshape(steps)
        return RecordedEpisode(
            observations, masks, actions.astype(spec.array.dtype), rewards, terminations
        )


def _rows(space: gymnasium.Space[Any], value: Any, count: int, what: str) -> list[Any]:
    """Splits a value whose arrays are `[steps, ...]` into one for each step."""
    columns = [value_at(value, path) for path, _ in leaves(space)]
    if wrong := {len(column) for column in columns} - {count}:
        raise ValueError(f"{wrong.pop()} {what}, where its rewards need {count}")
    return [_assembled(space, row) for row in zip(*columns, strict=True)]


def _assembled(space: gymnasium.Space[Any], row: Sequence[Any]) -> Any:
    parts = iter(row)
    return nested(space, lambda _: next(parts))


def _masks_in(episode: dict[str, Any]) -> Array | None:
    for holder in (episode["observations"], episode.get("infos")):
        if isinstance(holder, dict) and MASK in holder:
            return np.asarray(holder[MASK], bool)
    return None
