"""Makes one Gymnasium env that is reproducible, or says why rlfw cannot use it."""

import contextlib
import dataclasses
import importlib
import logging
import os
import random
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from rlfw.core.errors import UsageError, suggestion
from rlfw.core.extensions import Camera
from rlfw.envs.settings import GymSettings

_log = logging.getLogger(__name__)

AnyEnv = gymnasium.Env[Any, Any]
EnvFactory = Callable[..., AnyEnv] | None
"""A function that makes an env which has no id in Gymnasium's registry."""


@contextlib.contextmanager
def preserve_global_generators() -> Iterator[None]:
    """Restores the global generators of `random` and `numpy.random` on leaving."""
    bits, state = get_bit_generator(), random.getstate()
    try:
        yield
    finally:
        set_bit_generator(bits)
        random.setstate(state)


class GlobalStream:
    """One env's own stream for the global `random` and `numpy.random`, in use while entered.

    Leaving restores nothing: `preserve_global_generators` does that once for a whole batch of envs.
    """

    def __init__(self, seed: int) -> None:
        self._bits = np.random.MT19937(seed)
        self._state = random.Random(seed).getstate()

    def __enter__(self) -> None:
        set_bit_generator(self._bits)
        random.setstate(self._state)

    def __exit__(self, *_: object) -> None:
        self._state = random.getstate()


def seed_global_generators(seed: int) -> None:
    np.random.seed(seed)
    # Both are Mersenne Twisters, which are seeded in different ways from one number.
    random.seed(seed)


def make_env(settings: GymSettings, make: EnvFactory, camera: Camera | None = None) -> AnyEnv:
    if camera:
        return _FrameRecorder(settings, camera, make)
    name = settings.id if make else f"env.id={settings.id}"
    if settings.kwargs.get("render_mode") == "human":
        raise UsageError(
            f"{name} has render_mode=human, which would open a window for each env and slow it to "
            "real time. Leave that out. To watch a policy: rlfw eval RUN_FOLDER --video game.gif"
        )
    env = make(**settings.kwargs) if make else _make_by_id(settings)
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
    return env


def wrappers(env: AnyEnv) -> Iterator[gymnasium.Wrapper[Any, Any, Any, Any]]:
    """Yields the env's wrappers, from the outermost in."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


@contextlib.contextmanager
def explain_missing_renderer(name: str) -> Iterator[None]:
    """Reports a missing renderer, which an env that opens a window needs at its first reset."""
    try:
        yield
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"{name} cannot start: {error}") from error


def _make_by_id(settings: GymSettings) -> AnyEnv:
    name = f"env.id={settings.id}"
    if settings.id.count(":") > 1 or settings.id.startswith((":", ".")):
        raise UsageError(f"{name} is not a Gymnasium id. Write Name-v0 or module:Name-v0.")
    if settings.id not in gymnasium.registry:
        # Importing ale-py registers its ids.
        ale_py = importlib.import_module("ale_py")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    try:
        if settings.module:
            # What a module draws as it is imported is then the same in every run.
            with preserve_global_generators(), GlobalStream(0):
                importlib.import_module(settings.module)
        with warnings.catch_warnings(record=True) as caught:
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
    for warning in caught:
        _log.debug("%s", warning.message)
    return env


class _FrameRecorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Renders an env's first episode to a camera, without a display."""

    def __init__(self, settings: GymSettings, camera: Camera, make: EnvFactory) -> None:
        for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
            os.environ.setdefault(driver, "dummy")
        self._refusal = f"--video: env.id={settings.id} cannot draw itself"
        with contextlib.closing(make_env(settings, make)) as plain:
            if "rgb_array" not in plain.metadata.get("render_modes", ()):
                raise UsageError(f"{self._refusal}: it has no render mode rgb_array.")
        kwargs = settings.kwargs | {"render_mode": "rgb_array"}
        super().__init__(make_env(dataclasses.replace(settings, kwargs=kwargs), make))
        self._camera, self._episodes = camera, 0

    def reset(self, **arguments: Any) -> Any:
        self._episodes += 1
        return self._recorded(self.env.reset(**arguments))

    def step(self, action: Any) -> Any:
        return self._recorded(self.env.step(action))

    def _recorded(self, result: Any) -> Any:
        if self._episodes == 1:
            try:
                with warnings.catch_warnings(action="ignore"):
                    picture = np.asarray(self.env.render(), np.uint8)
            except gymnasium.error.DependencyNotInstalled as error:
                raise UsageError(f"{self._refusal}: {error}") from error
            self._camera(picture, self.metadata.get("render_fps") or 30)
        return result
