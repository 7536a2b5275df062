"""Any Gymnasium env with discrete actions."""

import contextlib
import dataclasses
import importlib
import logging
import os
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlfw.core.errors import NotRestoredError, UsageError, suggestion
from rlfw.core.extensions import Camera, Description
from rlfw.core.seeding import generator
from rlfw.core.specs import ArraySpec, EnvSpec
from rlfw.core.state import State
from rlfw.core.types import Array, Episode
from rlfw.envs.lockstep import Lockstep, Outcome
from rlfw.envs.settings import GymSettings

_log = logging.getLogger(__name__)

# Without a limit, evaluating a policy that walks into a wall would never end.
_FALLBACK_EPISODE_STEPS = 10_000
_SMALLEST_PICTURE = 16

_Maker = Callable[..., gymnasium.Env[Any, Any]] | None


class GymEnv(Lockstep):
    """Pictures become a stack of one frame; all else a vector, with discrete values one-hot."""

    def __init__(
        self, settings: GymSettings, seed: int, camera: Camera | None = None, make: _Maker = None
    ) -> None:
        """`make` is for an env that has no id in Gymnasium's registry."""
        self._settings, self._make = settings, make
        envs = [
            _Filmed(settings, camera, make) if camera else _make(settings, make)
            for _ in range(settings.num_envs)
        ]
        games = [_Replayable(env, generator(seed, "episodes", row)) for row, env in enumerate(envs)]
        first, self._first_env = games[0], envs[0]
        self.spec = EnvSpec(
            observation=ArraySpec(first.observation.shape, first.observation.dtype.name),
            num_actions=first.num_actions,
            num_envs=settings.num_envs,
            frames=first.shows_pictures,
        )
        super().__init__(games, self.spec.num_actions)

    def spawn(self, seed: int) -> "GymEnv":
        return GymEnv(dataclasses.replace(self._settings, num_envs=1), seed, None, self._make)

    def spawn_filmed(self, camera: Camera, seed: int) -> "GymEnv":
        return GymEnv(dataclasses.replace(self._settings, num_envs=1), seed, camera, self._make)

    def describe(self) -> Description:
        settings, env = self._settings, self._first_env
        assert isinstance(env.action_space, spaces.Discrete)
        limit = (env.spec and env.spec.max_episode_steps) or _FALLBACK_EPISODE_STEPS
        arguments = "".join(f", {name}={value}" for name, value in settings.kwargs.items())
        step = (
            "Give the picture, as uint8, a first axis of length 1. The model scales it."
            if self.spec.frames
            else "Flatten the observation with gymnasium.spaces.flatten, which makes discrete "
            "values one-hot, and cast it to float32."
        )
        return Description(
            protocol=f"{settings.id}{arguments}, at most {limit:,} steps",
            preprocessing={"observation_space": str(env.observation_space), "steps": [step]},
            actions=[int(env.action_space.start) + n for n in range(self.spec.num_actions)],
        )


class _Filmed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Draws its first episode, without a display."""

    def __init__(self, settings: GymSettings, camera: Camera, make: _Maker) -> None:
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
            os.environ.setdefault(driver, "dummy")
        self._refusal = f"--video: env.id={settings.id} cannot draw itself"
        with contextlib.closing(_make(settings, make)) as plain:
            if "rgb_array" not in plain.metadata.get("render_modes", ()):
                raise UsageError(f"{self._refusal}: it has no render mode rgb_array.")
        kwargs = settings.kwargs | {"render_mode": "rgb_array"}
        super().__init__(_make(dataclasses.replace(settings, kwargs=kwargs), make))
        self._camera, self._episodes = camera, 0

    def reset(self, **arguments: Any) -> Any:
        self._episodes += 1
        return self._drawn(self.env.reset(**arguments))

    def step(self, action: Any) -> Any:
        return self._drawn(self.env.step(action))

    def _drawn(self, result: Any) -> Any:
        if self._episodes == 1:
            try:
                with warnings.catch_warnings(action="ignore"):
                    picture = np.asarray(self.env.render(), np.uint8)
            except gymnasium.error.DependencyNotInstalled as error:
                raise UsageError(f"{self._refusal}: {error}") from error
            self._camera(picture, self.metadata.get("render_fps") or 30)
        return result


def _make(settings: GymSettings, make: _Maker) -> gymnasium.Env[Any, Any]:
    env = make(**settings.kwargs) if make else _make_by_id(settings)
    _check_spaces(env, settings.id if make else f"env.id={settings.id}")
    if env.spec is None or env.spec.max_episode_steps is None:
        return gymnasium.wrappers.TimeLimit(env, _FALLBACK_EPISODE_STEPS)
    return env


def _make_by_id(settings: GymSettings) -> gymnasium.Env[Any, Any]:
    name = f"env.id={settings.id}"
    if settings.id.count(":") > 1 or settings.id.startswith((":", ".")):
        raise UsageError(f"{name} is not a Gymnasium id. Write Name-v0 or module:Name-v0.")
    if settings.id not in gymnasium.registry:
        # Importing ale-py registers its ids.
        ale_py = importlib.import_module("ale_py")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    try:
        with warnings.catch_warnings(record=True) as notices:
            env = gymnasium.make(
                settings.id,
                max_episode_steps=settings.max_episode_steps,
                disable_env_checker=True,
                **settings.kwargs,
            )
    except gymnasium.error.UnregisteredEnv as error:
        advice = suggestion(settings.id, gymnasium.registry, otherwise=str(error))
        raise UsageError(f"{name} is not a Gymnasium id. {advice}") from error
    except (gymnasium.error.Error, ImportError) as error:
        raise UsageError(f"{name} cannot be made: {error}") from error
    except (TypeError, ValueError, KeyError) as error:
        if not settings.kwargs:
            raise
        raise UsageError(f"{name} does not take env.kwargs={settings.kwargs}: {error}") from error
    for notice in notices:
        _log.debug("%s", notice.message)
    return env


def _check_spaces(env: gymnasium.Env[Any, Any], name: str) -> None:
    if not isinstance(env.action_space, spaces.Discrete):
        kind = "continuous" if isinstance(env.action_space, spaces.Box) else "compound"
        raise UsageError(
            f"{name} has {kind} actions, {env.action_space}. "
            "Choose an env with a Discrete action space, such as Acrobot-v1."
        )
    if not env.observation_space.is_np_flattenable:
        raise UsageError(
            f"{name} has observations of no fixed size, {env.observation_space}. "
            "Wrap the env so that it gives a vector or a picture."
        )


def _is_picture(space: spaces.Space[Any]) -> bool:
    """Whether it is uint8 `[height, width]` or `[height, width, channels]`."""
    if not isinstance(space, spaces.Box) or space.dtype != np.uint8:
        return False
    return len(space.shape) in (2, 3) and min(space.shape[:2]) >= _SMALLEST_PICTURE


class _Replayable:
    """One Gymnasium env, whose state is its episode's seed and the actions since."""

    def __init__(self, env: gymnasium.Env[Any, Any], rng: np.random.Generator) -> None:
        assert isinstance(env.action_space, spaces.Discrete)
        self._env = env
        self._rng = rng
        self._first_action = int(env.action_space.start)
        self._space = env.observation_space
        self.num_actions = int(env.action_space.n)
        self.shows_pictures = _is_picture(self._space)
        self.restart()

    def restart(self) -> None:
        self._start(int(self._rng.integers(2**31)))

    def _start(self, seed: int) -> None:
        self._seed = seed
        self._actions: list[int] = []
        self._score = 0.0
        self.observation = self._encoded(self._env.reset(seed=seed)[0])

    def step(self, action: int) -> Outcome:
        observation, reward, terminated, truncated, _ = self._env.step(self._first_action + action)
        self.observation = self._encoded(observation)
        self._actions.append(action)
        self._score += float(reward)
        episode = Episode(self._score, len(self._actions)) if terminated or truncated else None
        return Outcome(float(reward), bool(terminated), bool(truncated), episode)

    def _encoded(self, observation: Any) -> Array:
        if self.shows_pictures:
            return np.array(observation, np.uint8)[None]
        return np.array(spaces.flatten(self._space, observation), np.float32)

    def get_state(self) -> State:
        return {
            "episode_seed": self._seed,
            "actions": np.array(self._actions, np.int32),
            "observation": self.observation,
            "score": self._score,
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        self._start(state["episode_seed"])
        try:
            ended = any(self.step(action).episode for action in state["actions"].tolist())
        except Exception:  # In another state than the saved one, an action may be illegal.
            _log.debug("Replaying the episode failed.", exc_info=True)
            ended = True
        same = np.array_equal(self.observation, state["observation"], equal_nan=True)
        if ended or not same or self._score != state["score"]:
            raise NotRestoredError(
                f"{self._env.unwrapped} cannot be restored, since the same seed and actions led "
                "to another state. Each env starts a new episode."
            )

    def close(self) -> None:
        self._env.close()
