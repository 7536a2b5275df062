"""Atari games on the Arcade Learning Environment, with the usual preprocessing."""

import dataclasses
import functools
import re
from pathlib import Path

import ale_py
import cv2
import numpy as np
from ale_py import roms

from rlfw.core.errors import UsageError, suggestion
from rlfw.core.extensions import Camera, Description
from rlfw.core.seeding import generator
from rlfw.core.specs import ArraySpec, Discrete, EnvSpec
from rlfw.core.state import State
from rlfw.core.types import Array, Episode
from rlfw.envs.atari_scores import BASELINES
from rlfw.envs.lockstep import LocalEnvs, Lockstep, Outcome
from rlfw.envs.settings import AtariSettings
from rlfw.envs.workers import WorkerEnvs, count_workers

_NOOP, _FIRE = ale_py.Action.NOOP, ale_py.Action.FIRE
_FRAMES_PER_SECOND = 60


class AtariEnv(Lockstep):
    """A batch of emulators of one game.

    Observations are `[stack, size, size]`, or `[stack, size, size, 3]`, oldest frame first.
    """

    def __init__(
        self,
        settings: AtariSettings,
        seed: int,
        camera: Camera | None = None,
        rows: range | None = None,
    ) -> None:
        """A worker makes only its own `rows` of the batch."""
        self._settings, count = settings, settings.num_envs
        workers = 0 if rows else count_workers(settings.workers, count, worth_it=count)
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        rom = _find_rom(settings.game)
        emulators = [
            _Emulator(rom, settings, generator(seed, "console", row), camera)
            for row in rows or range(1 if workers else count)
        ]
        self._game, self._actions = rom.stem, [action.name for action in emulators[0].actions]
        spec = EnvSpec(
            observation=ArraySpec(emulators[0].observation.shape, "uint8"),
            action=Discrete(len(emulators[0].actions)),
            num_envs=len(rows) if rows else count,
            frames=True,
            frames_per_step=settings.frame_skip,
        )
        make = functools.partial(AtariEnv, settings, seed, None)
        super().__init__(WorkerEnvs(make, spec, workers) if workers else LocalEnvs(emulators), spec)

    @property
    def recipe(self) -> AtariSettings:
        """The settings that make this env again."""
        return self._settings

    def spawn(self, seed: int) -> "AtariEnv":
        return AtariEnv(dataclasses.replace(self._settings, num_envs=1, workers=0), seed)

    def spawn_filmed(self, camera: Camera, seed: int) -> "AtariEnv":
        """Spawns an env that shows `camera` every emulator frame, at full size and in colour."""
        return AtariEnv(dataclasses.replace(self._settings, num_envs=1, workers=0), seed, camera)

    def describe(self) -> Description:
        settings, game = self._settings, self._game
        keys = ("frame_skip", "max_pool", "grayscale", "frame_size", "frame_stack", "fire")
        preprocessing = {key: getattr(settings, key) for key in keys}
        return Description(
            protocol=_protocol(settings, game, len(self._actions)),
            preprocessing={"game": game, **preprocessing, "steps": _preprocessing_steps(settings)},
            actions=self._actions,
            baselines=BASELINES.get(game),
        )


def _find_rom(game: str) -> Path:
    """Returns a game's ROM, taking `ms_pacman`, `MsPacman` and `Ms. Pac-Man` alike."""

    def letters(name: str) -> str:
        return re.sub("[^a-z0-9]", "", name.lower())

    names = {letters(name): name for name in roms.get_all_rom_ids()}
    if letters(game) not in names:
        advice = suggestion(game, names.values())
        raise UsageError(f"env.game={game} is not an Atari game that ale-py has. {advice}")
    rom = roms.get_rom_path(names[letters(game)])
    # Loading an unsupported ROM would end the process.
    if rom is None or ale_py.ALEInterface.isSupportedROM(rom) is None:
        raise UsageError(f"env.game={game} has no one-player mode in ale-py. Choose another game.")
    return rom


class _Emulator:
    """One Atari emulator, with its preprocessing.

    Sticky actions are drawn here because the emulator's saved state lacks the action that it
    would repeat. The frames are saved too: its screen is stale after a restore.
    """

    action_mask: Array | None = None

    def __init__(
        self, rom: Path, settings: AtariSettings, rng: np.random.Generator, camera: Camera | None
    ) -> None:
        self._camera = camera
        self._settings = settings
        self._rng = rng
        self._ale = ale_py.ALEInterface()
        self._ale.setInt("random_seed", int(rng.integers(2**31)))
        self._ale.setFloat("repeat_action_probability", 0.0)
        self._ale.loadROM(rom)
        full = settings.full_action_space
        self.actions = self._ale.getLegalActionSet() if full else self._ale.getMinimalActionSet()
        self._fires = settings.fire and _FIRE in self.actions
        self.restart()

    def restart(self) -> None:
        self._ale.reset_game()
        noop_max = self._settings.noop_max
        for _ in range(self._rng.integers(1, noop_max + 1) if noop_max else 0):
            self._ale.act(_NOOP)
            if self._ale.game_over():
                self._ale.reset_game()
        self._held_action = _NOOP
        self._life_is_new = True
        self._score, self._length = 0.0, 0
        self.observation = np.array([self._resized(self._screen())] * self._settings.frame_stack)

    def step(self, action: int) -> Outcome:
        settings = self._settings
        forced = self.actions.index(_FIRE) if self._fires and self._life_is_new else None
        if forced is not None:
            action, self._held_action = forced, _FIRE
        lives = self._ale.lives()
        reward, screen = self._emulate(self.actions[action])
        self.observation = np.concatenate([self.observation[1:], self._resized(screen)[None]])
        self._score += reward
        self._length += 1
        self._life_is_new = self._ale.lives() < lives
        over = self._ale.game_over()
        capped = not over and self._ale.getEpisodeFrameNumber() >= settings.max_frames
        return Outcome(
            reward=min(max(reward, -1), 1) if settings.clip_rewards else reward,
            terminated=over or bool(settings.terminal_on_life_loss and self._life_is_new),
            truncated=capped,
            episode=Episode(self._score, self._length) if over or capped else None,
            forced_action=forced,
        )

    def _emulate(self, action: ale_py.Action) -> tuple[int, Array]:
        """Plays one agent step's frames, and returns their reward and the screen to observe."""
        settings = self._settings
        frames_left = settings.max_frames - self._ale.getEpisodeFrameNumber()
        frames = max(1, min(settings.frame_skip, frames_left))
        reward, before_last = 0, None
        for frame, draw in enumerate(self._rng.random(frames).tolist()):
            if settings.max_pool and frame == frames - 1:
                # With one frame a step, the frame before the last belongs to the step before.
                before_last = self._screen() if frame else self._last_screen
            if draw >= (settings.sticky_actions or 0.0):
                self._held_action = action
            reward += self._ale.act(self._held_action)
            if self._camera:
                self._camera(self._ale.getScreenRGB(), _FRAMES_PER_SECOND)
            if self._ale.game_over():
                break
        screen = self._screen()
        return reward, screen if before_last is None else np.maximum(before_last, screen)

    def _screen(self) -> Array:
        grey = self._settings.grayscale
        self._last_screen: Array = (
            self._ale.getScreenGrayscale() if grey else self._ale.getScreenRGB()
        )
        return self._last_screen

    def _resized(self, screen: Array) -> Array:
        size = self._settings.frame_size
        return cv2.resize(screen, (size, size), interpolation=cv2.INTER_AREA)

    def get_state(self) -> State:
        emulator = self._ale.cloneState(include_rng=True).serialize()
        return {
            "emulator": np.frombuffer(emulator, np.uint8),
            "observation": self.observation,
            "screen": self._last_screen,
            "held_action": self._held_action.value,
            "life_is_new": self._life_is_new,
            "score": self._score,
            "length": self._length,
            "rng": self._rng.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        emulator = ale_py.ALEState(state["emulator"].tobytes())
        # In Q*bert and Tetris the frame after a reset depends on something that no state covers.
        self._ale.reset_game()
        if emulator.getEpisodeFrameNumber():
            self._ale.act(_NOOP)
        self._ale.restoreState(emulator)
        self.observation, self._last_screen = state["observation"], state["screen"]
        self._held_action = ale_py.Action(state["held_action"])
        self._life_is_new = state["life_is_new"]
        self._score, self._length = state["score"], state["length"]
        self._rng.bit_generator.state = state["rng"]

    def close(self) -> None:
        """Does nothing, since the emulator holds only memory."""


def _protocol(settings: AtariSettings, game: str, num_actions: int) -> str:
    """Describes in one line the rules that a score depends on."""
    usual = AtariSettings(protocol=settings.protocol)
    changed = any(
        getattr(settings, key) != getattr(usual, key) for key in usual.presets["protocol"]
    )
    rules = [
        f"sticky actions {settings.sticky_actions}" if settings.sticky_actions else None,
        f"up to {settings.noop_max} no-op starts" if settings.noop_max else None,
        "FIRE at each new life" if settings.fire else None,
        f"frame skip {settings.frame_skip}",
        f"{num_actions} actions",
        f"at most {settings.max_frames:,} frames",
        "raw score over all lives",
    ]
    name = f"{settings.protocol} protocol{' with changes' if changed else ''}"
    return f"{game}, {name}: {', '.join(filter(None, rules))}"


def _preprocessing_steps(settings: AtariSettings) -> list[str]:
    """Describes how to make an observation, for those who serve a policy without rlfw."""
    size = settings.frame_size
    steps = [
        "Make FIRE the first action of each life, if the game has it." if settings.fire else None,
        f"Hold each action for {settings.frame_skip} emulator frames.",
        f"Read the screen with ALE's getScreen{'Grayscale' if settings.grayscale else 'RGB'}.",
        "Take the pixelwise maximum of the last two frames." if settings.max_pool else None,
        f"Resize it to {size}x{size} with OpenCV's INTER_AREA.",
        f"Stack the last {settings.frame_stack} of these on the first axis, oldest first. "
        "A new game starts with copies of its first screen.",
        "Leave the values as uint8, from 0 to 255. The model scales them.",
    ]
    return list(filter(None, steps))
