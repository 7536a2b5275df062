"""Steps several Gymnasium envs as one batched env, which can be saved and restored."""

import copy
import dataclasses
import logging
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rlfw.core.errors import NotRestoredError, UsageError
from rlfw.core.extensions import Camera, Description, Standardization
from rlfw.core.seeding import derive_seed, generator
from rlfw.core.specs import Discrete, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.statistics import Moments
from rlfw.core.types import Array, Decision, Episode, Step
from rlfw.envs.gym import statistics
from rlfw.envs.gym.making import (
    AnyEnv,
    EnvFactory,
    GlobalStream,
    explain_missing_renderer,
    make_env,
    preserve_global_generators,
    seed_global_generators,
    wrappers,
)
from rlfw.envs.gym.observations import Encoder, OutOfSpaceError, encoder_for
from rlfw.envs.gym.statistics import WrapperStatistics
from rlfw.envs.lockstep import Lockstep, Outcome
from rlfw.envs.settings import GYMNASIUM, GymnasiumSettings, GymSettings

_log = logging.getLogger(__name__)

_LONGEST_EVALUATION = 120_000
"""In steps. Without a limit, evaluating a policy that walks into a wall would never end.

It leaves room for ALE's 108,000 frames, and for a year in steps of five minutes.
"""

_LARGEST_REWARD = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class _FromTraining:
    """What an env for evaluation takes over from the envs of training."""

    options: GymnasiumSettings
    moments: list[Moments]
    longest_episode: int
    warned: set[str]


class GymEnv(Lockstep):
    """A batch of Gymnasium envs. Pictures become frames, and all else a flat vector."""

    def __init__(
        self,
        settings: GymSettings,
        seed: int,
        *,
        make: EnvFactory = None,
        camera: Camera | None = None,
        trained: _FromTraining | None = None,
    ) -> None:
        self._settings, self._make = settings, make
        self._options = options = trained.options if trained else GYMNASIUM.get()
        self._frozen = trained.moments if trained else None
        self._longest_episode = trained.longest_episode if trained else 0
        self._warned = trained.warned if trained else set()
        self._evaluates = trained is not None
        self._statistics: list[WrapperStatistics] = []

        streams = [GlobalStream(derive_seed(seed, "made", row)) for row in range(settings.num_envs)]
        envs, singles = [], []
        with preserve_global_generators(), explain_missing_renderer(settings.id):
            for stream in streams:
                with stream:
                    envs.append(make_env(settings, make, camera))
            self._first_env = first = envs[0]
            self._own_limit = first.spec.max_episode_steps if first.spec else None
            self.encoder = encoder = encoder_for(first, options)
            for row, (env, stream) in enumerate(zip(envs, streams, strict=True)):
                stats = WrapperStatistics(env) if options.keep_statistics else None
                if stats:
                    self._statistics.append(stats)
                    if trained:
                        stats.freeze(trained.moments)
                rng = generator(seed, "episodes", row)
                singles.append(_SingleGymEnv(env, encoder, rng, stream, stats, self._is_truncated))

        assert isinstance(first.action_space, spaces.Discrete)
        self._first_action = int(first.action_space.start)
        self.spec = EnvSpec(
            observation=encoder.spec,
            action=Discrete(int(first.action_space.n)),
            num_envs=settings.num_envs,
            frames=encoder.frames,
            brightest=encoder.brightest,
        )
        super().__init__(singles, self.spec.num_actions)

    def step(self, decision: Decision) -> Step:
        with preserve_global_generators():
            step = super().step(decision)
        for episode in step.episodes:
            self._longest_episode = max(self._longest_episode, episode.length)
        if (check := self.encoder.check) and check.past_bounds:
            warning = f"The env gave {check.past_bounds}. The agent sees it as it is."
            self._warn_once("bounds", warning)
        return step

    def _is_truncated(self, steps: int) -> bool:
        """Says whether rlfw cuts an episode off. By default, only evaluation does."""
        if self._own_limit:
            return False
        if self._options.fallback_steps:
            return steps >= self._options.fallback_steps
        if cut := self._evaluates and steps >= self._evaluation_limit:
            self._warn_once(
                "limit",
                f"An evaluation episode had not ended after {steps:,} steps, and was cut there. "
                "env.max_episode_steps sets another limit.",
            )
        return cut

    @property
    def _evaluation_limit(self) -> int:
        return max(_LONGEST_EVALUATION, self._longest_episode + 1)

    def _warn_once(self, subject: str, warning: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            _log.warning(warning)

    def spawn_filmed(self, camera: Camera, seed: int) -> "GymEnv":
        return self.spawn(seed, camera)

    def spawn(self, seed: int, camera: Camera | None = None) -> "GymEnv":
        trained = _FromTraining(self._options, self._moments(), self._longest_episode, self._warned)
        settings = dataclasses.replace(self._settings, num_envs=1)
        return GymEnv(settings, seed, make=self._make, camera=camera, trained=trained)

    def _moments(self) -> list[Moments]:
        return statistics.pooled(self._statistics) if self._frozen is None else self._frozen

    def standardization(self) -> Standardization | None:
        return self._statistics[0].standardization(self._moments()) if self._statistics else None

    def get_state(self) -> State:
        pooled = prefixed("pooled", statistics.as_state(self._moments()))
        return super().get_state() | pooled | {"longest_episode": self._longest_episode}

    def set_state(self, state: State) -> None:
        self._longest_episode = state.get("longest_episode", 0)
        with preserve_global_generators():
            super().set_state(state)

    def set_evaluation_state(self, state: State) -> None:
        self._longest_episode = state.get("longest_episode", 0)
        if self._statistics:
            saved = statistics.from_state(section("pooled", state))
            if [one.mean.shape for one in saved] != [one.mean.shape for one in self._moments()]:
                raise UsageError(
                    f"{self._settings.id} has other NormalizeObservation or NormalizeReward "
                    "wrappers than the env that the policy was trained on. Use the same ones."
                )
            self._frozen = saved

    def origins(self) -> tuple[list[str], list[type]]:
        env = self._first_env
        entry = env.spec and env.spec.entry_point
        maker = entry.partition(":")[0] if isinstance(entry, str) else entry and entry.__module__
        classes = [base for one in (*wrappers(env), env.unwrapped) for base in type(one).__mro__]
        return [name for name in (self._settings.module, maker) if name], classes

    def describe(self) -> Description:
        settings = self._settings
        limit = self._own_limit or self._options.fallback_steps or self._evaluation_limit
        arguments = "".join(f", {name}={value}" for name, value in settings.kwargs.items())
        steps = [self.encoder.recipe]
        if any(one.normalizes_observations for one in self._statistics):
            steps.insert(0, "Leave out NormalizeObservation. The model has its statistics.")
        return Description(
            protocol=f"{settings.id}{arguments}, at most {limit:,} steps",
            preprocessing={
                "observation_space": str(self._first_env.observation_space),
                "steps": steps,
            },
            actions=[self._first_action + n for n in range(self.spec.num_actions)],
        )


class _SingleGymEnv:
    """One Gymnasium env, whose state is how its episode began and the actions since.

    Each episode has a seed, for the env's own generator and for the global ones. Restoring replays
    the episode.
    """

    def __init__(
        self,
        env: AnyEnv,
        encode: Encoder,
        rng: np.random.Generator,
        stream: GlobalStream,
        statistics: WrapperStatistics | None,
        is_truncated: Callable[[int], bool],
    ) -> None:
        """`is_truncated` says whether an episode of so many steps is cut off."""
        assert isinstance(env.action_space, spaces.Discrete)
        self._env, self._encode, self._rng, self._stream = env, encode, rng, stream
        self._statistics, self._is_truncated = statistics, is_truncated
        self._raw_score = statistics.raw_score if statistics else None
        self._first_action = int(env.action_space.start)
        self._spaces = [_own_space(env, name) for name in ("observation_space", "action_space")]
        ale_py = sys.modules.get("ale_py")
        self._atari: Any = ale_py and isinstance(env.unwrapped, ale_py.AtariEnv) and env.unwrapped
        self._start(self._next_seed(), None)

    def restart(self) -> None:
        self._start(self._next_seed(), self._atari.clone_state(True) if self._atari else None)

    def _next_seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _start(self, seed: int, emulator: Any) -> None:
        """Starts an episode from `seed`, or from an Atari `emulator` state.

        ALE loads its ROM again for each seed, so only its first episode starts from one.
        """
        self._seed, self._emulator = seed, emulator
        self._statistics_at_start = self._statistics.get_state() if self._statistics else {}
        self._actions: list[int] = []
        self._score = 0.0
        if self._raw_score:
            self._raw_score.value = 0.0
        for number, space in enumerate(self._spaces, 1):
            space.seed(seed + number)
        with self._stream:
            seed_global_generators(seed)
            if emulator:
                self._atari.np_random = np.random.default_rng(seed)
            observation, _ = self._env.reset(seed=None if emulator else seed)
        self.observation = self._encoded(observation)

    def step(self, action: int) -> Outcome:
        with self._stream:
            observation, reward, terminated, truncated, _ = self._env.step(
                self._first_action + action
            )
        self._actions.append(action)
        self.observation, reward = self._encoded(observation), float(reward)
        if math.isnan(reward) or abs(reward) > _LARGEST_REWARD:
            raise UsageError(
                self._error_message(f"the reward {reward}, which is not a finite float32")
            )
        self._score = self._raw_score.value if self._raw_score else self._score + reward
        truncated = truncated or self._is_truncated(len(self._actions))
        episode = Episode(self._score, len(self._actions)) if terminated or truncated else None
        return Outcome(reward, bool(terminated), bool(truncated), episode)

    def _encoded(self, observation: Any) -> Array:
        try:
            return self._encode(observation)
        except OutOfSpaceError as error:
            advice = "Correct the env, or its observation_space."
            raise UsageError(f"{self._error_message(str(error))} {advice}") from None

    def _error_message(self, what: str) -> str:
        steps = len(self._actions)
        when = f"At step {steps:,} of an episode" if steps else "At a reset (step 0)"
        return f"{when}, {type(self._env.unwrapped).__name__} gave {what}."

    def get_state(self) -> State:
        state = {
            "episode_seed": self._seed,
            "actions": np.array(self._actions, np.int32),
            "observation": self.observation,
            "score": self._score,
            "rng": self._rng.bit_generator.state,
            **prefixed("statistics_at_start", self._statistics_at_start),
            **prefixed("statistics", self._statistics.get_state() if self._statistics else {}),
        }
        if self._emulator:
            state["emulator"] = np.frombuffer(self._emulator.serialize(), np.uint8)
        return state

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
        emulator = None
        if "emulator" in state:
            emulator = sys.modules["ale_py"].ALEState(state["emulator"].tobytes())
            self._atari.restore_state(emulator)
        if self._statistics:
            self._statistics.set_state(section("statistics_at_start", state))
        self._start(state["episode_seed"], emulator)
        try:
            ended = any(self.step(action).episode for action in state["actions"].tolist())
        except Exception:  # In another state than the saved one, an action may be illegal.
            _log.debug("Replaying the episode failed.", exc_info=True)
            ended = True
        if self._statistics:
            self._statistics.set_state(section("statistics", state))
        same = np.array_equal(self.observation, state["observation"], equal_nan=True)
        if ended or not same or self._score != state["score"]:
            raise NotRestoredError(
                f"{self._env.unwrapped} cannot be restored, since the same seed and actions led "
                "to another state. Each env starts a new episode."
            )

    def close(self) -> None:
        self._env.close()


def _own_space(env: AnyEnv, name: str) -> spaces.Space[Any]:
    """Gives the env its own copy of a space, which it may sample from, and returns that."""
    inner = env.unwrapped
    if not isinstance(getattr(type(inner), name, None), property):
        setattr(inner, name, copy.deepcopy(getattr(inner, name)))
    space: spaces.Space[Any] = getattr(inner, name)
    return space
