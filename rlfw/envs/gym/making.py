"""Makes one Gymnasium env that is reproducible, or says why rlfw cannot use it."""

import contextlib
import dataclasses
import importlib.util
import logging
import os
import random
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import OrderEnforcing, TimeLimit
from numpy.random.mtrand import get_bit_generator, set_bit_generator

from rlfw.core.errors import UsageError, suggestion
from rlfw.core.extensions import Camera
from rlfw.envs.gym.space_check import is_sentence, leaves
from rlfw.envs.settings import GymSettings
from rlfw.machine.installation import needs_extra

_log = logging.getLogger(__name__)

_EXTRAS = ("mujoco", "box2d")
_PHYSICS_ENVS_PER_WORKER = 4  # Fewer step in less time than a message to a worker takes.
_BOX2D_BODIES = {
    "gymnasium.envs.box2d.bipedal_walker": "terrain",
    "gymnasium.envs.box2d.car_racing": "road",
}
_REGISTERED_BY = {"MiniGrid": "minigrid", "BabyAI": "minigrid"}
"""By an id's first word, the package whose import registers it."""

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


def may_use_global_generators(env: AnyEnv) -> bool:
    """False for Gymnasium's own envs as `gymnasium.make` gives them, which have their own."""
    return not _is_unchanged_from(env, "gymnasium.envs.")


def workers_worth_having(env: AnyEnv, num_envs: int) -> int:
    """Returns the most workers that would speed up a batch, for envs known to share no state."""
    if _is_unchanged_from(env, "ale_py."):
        return num_envs
    physical = any(_is_unchanged_from(env, f"gymnasium.envs.{name}.") for name in _EXTRAS)
    return num_envs // _PHYSICS_ENVS_PER_WORKER if physical else 0


def _is_unchanged_from(env: AnyEnv, package: str) -> bool:
    plain = all(type(one) in (TimeLimit, OrderEnforcing) for one in wrappers(env))
    return plain and type(env.unwrapped).__module__.startswith(package)


def seed_global_generators(seed: int) -> None:
    np.random.seed(seed)
    # Both are Mersenne Twisters, which are seeded in different ways from one number.
    random.seed(seed)


def renew_box2d_world(env: AnyEnv) -> None:
    """Gives Gymnasium's BipedalWalker or CarRacing an empty world, as LunarLander gives itself.

    A world that is used again orders its contacts by its past, so a seed would not fix an episode.
    """
    inner: Any = env.unwrapped
    for kind in type(inner).__mro__:
        if bodies := _BOX2D_BODIES.get(kind.__module__):
            setattr(inner, bodies, None)  # So that a reset has nothing to take out of it.
            inner.world = type(inner.world)(gravity=tuple(inner.world.gravity))
            return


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
    if not all(map(_has_fixed_size, (leaf for _, leaf in leaves(env.observation_space)))):
        raise UsageError(
            f"{name} has observations of no fixed size, {env.observation_space}. "
            "Wrap the env so that it gives a vector or a picture."
        )
    return env


def _has_fixed_size(space: spaces.Space[Any]) -> bool:
    with contextlib.suppress(NotImplementedError):  # As a space of the user's own class raises.
        return is_sentence(space) or space.is_np_flattenable
    return False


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


def _extra_of(env_id: str) -> str | None:
    """Returns the extra of rlfw's that one of Gymnasium's envs needs."""
    entry = str(getattr(gymnasium.registry.get(env_id), "entry_point", ""))
    family = entry.removeprefix("gymnasium.envs.").partition(".")[0]
    return family if family in _EXTRAS else None


def _log_mujoco_warnings(env_id: str) -> None:
    """By itself, MuJoCo prints each, and adds it to a file in the working folder."""

    def log(message: str) -> None:
        _log.log(logging.DEBUG if "deprecated" in message else logging.WARNING, "%s", message)

    if _extra_of(env_id) == "mujoco" and importlib.util.find_spec("mujoco"):
        importlib.import_module("mujoco").set_mju_user_warning(log)


def register_again(settings: GymSettings, spec: gymnasium.envs.registration.EnvSpec) -> None:
    """Gives an id the entry that it has in another process."""
    _import_registering_module(settings)
    gymnasium.registry[spec.id] = spec


def _import_registering_module(settings: GymSettings) -> None:
    if settings.id not in gymnasium.registry:
        # Importing ale-py registers its ids.
        ale_py = importlib.import_module("ale_py")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    if module := settings.module or _REGISTERED_BY.get(settings.id.partition("-")[0]):
        # What a module draws as it is imported is then the same in every run.
        with preserve_global_generators(), GlobalStream(0):
            importlib.import_module(module)


def _make_by_id(settings: GymSettings) -> AnyEnv:
    name = f"env.id={settings.id}"
    if settings.id.count(":") > 1 or settings.id.startswith((":", ".")):
        raise UsageError(f"{name} is not a Gymnasium id. Write Name-v0 or module:Name-v0.")
    try:
        _import_registering_module(settings)
        _log_mujoco_warnings(settings.id)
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
        extra = _extra_of(settings.id)
        if isinstance(error, gymnasium.error.DependencyNotInstalled) and extra:
            raise needs_extra(name, extra) from error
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
            self._by_opengl = hasattr(plain.unwrapped, "mujoco_renderer")
        if self._by_opengl and not os.environ.get("DISPLAY"):
            os.environ.setdefault("MUJOCO_GL", "egl")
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
            except Exception as error:  # Each of OpenGL's loaders fails in a way of its own.
                if not self._by_opengl:
                    raise
                raise UsageError(
                    f"{self._refusal}: OpenGL failed with {error!r}. Without a display, MuJoCo "
                    "needs EGL (Debian's libegl1), or libosmesa6 with MUJOCO_GL=osmesa."
                ) from error
            self._camera(picture, self.metadata.get("render_fps") or 30)
        return result
