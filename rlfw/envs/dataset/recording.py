"""Records the episodes of an evaluation as a Minari data set."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from rlfw.core.errors import UsageError
from rlfw.core.extensions import Preprocessing, Translating
from rlfw.core.protocols import Env
from rlfw.core.specs import ActionSpec, ArraySpec, Continuous, Discrete, ObservationSpec
from rlfw.core.types import Array, Observation, Step, Values, map_arrays
from rlfw.envs.dataset.files import import_minari, new_storage
from rlfw.envs.dataset.task import metadata_of, refuse_normalizing
from rlfw.envs.gym.actions import MASK
from rlfw.envs.gym.env import GymEnv
from rlfw.envs.gym.space_check import leaves, nested, value_at


class Recorder:
    """Takes the steps of several episodes that are played side by side, and writes each whole."""

    def __init__(self, env: Env, storage: Any) -> None:
        self._env, self._storage = env, storage
        self._open: dict[int, list[tuple[Observation, Step]]] = {}

    def __call__(self, episode: int, observation: Observation, step: Step) -> None:
        self._open.setdefault(episode, []).append((observation, step))
        if step.episodes:
            self._write(*zip(*self._open.pop(episode), strict=True))

    def _write(self, observations: Sequence[Observation], steps: Sequence[Step]) -> None:
        last, storage, count = steps[-1], self._storage, len(steps)
        seen = [*(one.values for one in observations), last.next_observation]
        masks = [*(one.action_mask for one in observations), last.next_action_mask]
        # An Atari game ends where it is over, and not with each lost life.
        is_last = np.arange(count) == count - 1
        episode = import_minari("--record").data_collector.EpisodeBuffer(
            observations=_by_leaf(storage.observation_space, [*map(self._observation, seen)]),
            actions=_by_leaf(storage.action_space, [self._action(one.action) for one in steps]),
            rewards=np.concatenate([step.reward for step in steps], dtype=float),
            terminations=is_last & last.terminated[0],
            truncations=is_last & last.truncated[0],
            infos={MASK: np.concatenate(masks)} if self._env.spec.masked else {},  # type: ignore[arg-type]
        )
        storage.update_episodes([episode])

    def _observation(self, values: Values) -> Any:
        row = map_arrays(lambda rows: rows[0], values)
        return self._env.own_observation(row) if isinstance(self._env, Translating) else row

    def _action(self, actions: Array) -> Any:
        env = self._env
        return env.own_action(actions[0]) if isinstance(env, Preprocessing) else actions[0]


@contextlib.contextmanager
def recording(env: Env, folder: Path, algorithm: str) -> Iterator[Recorder]:
    if not env.spec.sequential:
        raise UsageError("--record is for episodes, and this env is a bandit.")
    refuse_normalizing(env)
    if isinstance(env, GymEnv):
        env.own_observation(map_arrays(lambda rows: rows[0], env.observe().values))  # May refuse.
        both = env.first_env.observation_space, env.first_env.action_space
    else:
        both = _observation_space(env.spec.observation), _action_space(env.spec.action)
    with new_storage(folder, *both, metadata_of(env) | {"algorithm_name": algorithm}) as storage:
        yield Recorder(env, storage)


def _by_leaf(space: spaces.Space[Any], rows: Sequence[Any]) -> Any:
    """Turns a list of values into one value of the same structure, with arrays `[steps, ...]`."""
    paths = (path for path, _ in leaves(space))

    def stacked(leaf: spaces.Space[Any]) -> Any:
        path = next(paths)
        values = [value_at(row, path) for row in rows]
        return values if isinstance(leaf, spaces.Text) else np.array(values, leaf.dtype)

    return nested(space, stacked)


def _observation_space(spec: ObservationSpec) -> spaces.Space[Any]:
    if isinstance(spec, Mapping):
        return spaces.Dict({name: _observation_space(one) for name, one in spec.items()})
    assert isinstance(spec, ArraySpec)
    if spec.dtype == "uint8":
        return spaces.Box(0, 255, spec.shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, spec.shape, np.float32)


def _action_space(spec: ActionSpec) -> spaces.Space[Any]:
    if isinstance(spec, Continuous):
        return spaces.Box(np.array(spec.low, np.float32), np.array(spec.high, np.float32))
    if isinstance(spec, Discrete):
        return spaces.Discrete(spec.count)
    return spaces.MultiDiscrete(list(spec.counts))
