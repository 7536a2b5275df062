"""The settings of the sequential envs, in a module of their own that is quick to import."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from rlfw.core.protocols import EnvSettings
from rlfw.core.settings import Settings, setting

_MOST_ENVS = 1024
_PROTOCOLS = {
    # Mnih et al. 2015.
    "nature": {"sticky_actions": 0.0, "noop_max": 30, "terminal_on_life_loss": True},
    # Machado et al. 2018.
    "sticky": {"sticky_actions": 0.25, "noop_max": 0, "terminal_on_life_loss": False},
}


@dataclass(frozen=True, kw_only=True)
class LockstepSettings(EnvSettings):
    adjustable = ("workers",)

    workers: int | Literal["auto"] = setting(
        "auto", "Processes that step the envs (0: none; auto: where they pay).", low=0, high=1024
    )


@dataclass(frozen=True, kw_only=True)
class AtariSettings(LockstepSettings):
    """Any game of the Arcade Learning Environment."""

    kind = "atari"
    presets: ClassVar[Mapping[str, tuple[str, ...]]] = {"protocol": tuple(_PROTOCOLS["nature"])}

    game: str = setting("breakout", "The ROM's name, such as pong or ms_pacman.")
    num_envs: int = setting(8, "Emulators stepped together.", low=1, high=_MOST_ENVS)
    protocol: Literal["sticky", "nature"] = setting(
        "sticky", "Sets the next three settings' defaults."
    )
    sticky_actions: float | None = setting(
        None,
        "Probability per frame that the last action repeats (sticky: 0.25, nature: 0).",
        low=0,
        high=1,
    )
    noop_max: int | None = setting(
        None, "A game starts with 1 to this many idle frames (sticky: 0, nature: 30).", low=0
    )
    terminal_on_life_loss: bool | None = setting(
        None, "Training sees a lost life as an end (sticky: false, nature: true)."
    )
    fire: bool = setting(False, "Make FIRE the first action of each life, in games that have it.")
    clip_rewards: bool = setting(True, "Training sees rewards clipped to [-1, 1].")
    max_frames: int = setting(108_000, "Emulator frames after which a game is truncated.", low=1)
    frame_skip: int = setting(4, "Emulator frames per agent step.", low=1)
    max_pool: bool = setting(True, "Observe the pixelwise maximum of a step's last two frames.")
    grayscale: bool = setting(True, "Observe grey, not RGB.")
    frame_size: int = setting(84, "Height and width of an observation, in pixels.", low=1, high=512)
    frame_stack: int = setting(4, "Frames in an observation.", low=1, high=64)
    full_action_space: bool = setting(False, "Offer all 18 actions, not only the game's own.")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in _PROTOCOLS[self.protocol].items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class GymSettings(LockstepSettings):
    """Any Gymnasium env."""

    id: str = setting("CartPole-v1", "The Gymnasium id; module:Id-v0 imports the module first.")
    num_envs: int = setting(16, "Envs stepped together.", low=1, high=_MOST_ENVS)
    max_episode_steps: int | None = setting(
        None, "Steps after which an episode is truncated (null: the env's own end).", low=1
    )
    kwargs: dict[str, Any] = setting(
        {}, "Arguments for the env, as in env.kwargs.is_slippery=false."
    )

    @property
    def module(self) -> str:
        """The module that the id names, if any."""
        return self.id.rpartition(":")[0]


@dataclass(frozen=True, kw_only=True)
class DatasetSettings(EnvSettings):
    """Replays recorded episodes from Minari data sets."""

    kind = "dataset"

    path: tuple[str, ...] = setting((), "The folder of a data set, or a list of them.")
    id: str | None = setting(
        None, "The Gymnasium id to evaluate in (null: the env that the first data set names)."
    )
    kwargs: dict[str, Any] = setting({}, "Arguments for the env that env.id names.")
    num_envs: int = setting(16, "Episodes replayed side by side.", low=1, high=_MOST_ENVS)


@dataclass(frozen=True, kw_only=True)
class GymnasiumSettings(Settings):
    """How any Gymnasium env is read, whether `env=gym` or a plugin makes it."""

    prefix: ClassVar[str] = "gymnasium."

    pictures: Literal["any", "single", "none"] = setting(
        "any", "Which observations are frames (single: one uint8 picture, channels last)."
    )
    check_observations: bool = setting(True, "Refuse observations outside the env's space.")
    action_masks: bool = setting(True, "Obey the action masks that an env gives.")
    keep_statistics: bool = setting(
        True, "Save the statistics of NormalizeObservation and NormalizeReward, for evaluation."
    )
    fallback_steps: int | None = setting(
        None, "A step limit for an env that declares none, in training too.", low=1
    )


GYMNASIUM = ContextVar("GYMNASIUM", default=GymnasiumSettings())  # noqa: B039
"""The settings of the run whose env is being made, which `gym_env` has no other way to get."""

CORES = ContextVar("CORES", default=1)
"""The cores that the env which is being made may fill with workers, under `env.workers=auto`."""
