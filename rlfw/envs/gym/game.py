"""One Gymnasium env as a game, whose state is how its episode began and the actions since."""

import copy
import logging
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from rlfw.core.errors import NotRestoredError, UsageError
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Episode
from rlfw.envs.gym.checks import OutOfSpaceError
from rlfw.envs.gym.encoding import Encoder
from rlfw.envs.gym.making import AnyEnv
from rlfw.envs.gym.randomness import GlobalStream, seed_global_generators
from rlfw.envs.gym.statistics import WrapperStatistics
from rlfw.envs.lockstep import Outcome

_log = logging.getLogger(__name__)

_LARGEST_REWARD = float(np.finfo(np.float32).max)


class GymGame:
    """Each episode has a seed, for the env's own generator and for the global ones."""

    def __init__(
        self,
        env: AnyEnv,
        encode: Encoder,
        rng: np.random.Generator,
        stream: GlobalStream,
        statistics: WrapperStatistics | None,
        step_limit: Callable[[int], bool],
    ) -> None:
        """`step_limit` says whether an episode of so many steps is cut."""
        assert isinstance(env.action_space, spaces.Discrete)
        self._env, self._encode, self._rng, self._stream = env, encode, rng, stream
        self._statistics, self._is_cut = statistics, step_limit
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
        """ALE loads its ROM again for each seed, so later episodes start from an `emulator`."""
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
            raise UsageError(self._gave(f"the reward {reward}, which is not a finite float32"))
        self._score = self._raw_score.value if self._raw_score else self._score + reward
        truncated = truncated or self._is_cut(len(self._actions))
        episode = Episode(self._score, len(self._actions)) if terminated or truncated else None
        return Outcome(reward, bool(terminated), bool(truncated), episode)

    def _encoded(self, observation: Any) -> Array:
        try:
            return self._encode(observation)
        except OutOfSpaceError as error:
            advice = "Correct the env, or its observation_space."
            raise UsageError(f"{self._gave(str(error))} {advice}") from None

    def _gave(self, what: str) -> str:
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
    """An env may sample from its spaces, so it must not share them with its class."""
    inner = env.unwrapped
    if not isinstance(getattr(type(inner), name, None), property):
        setattr(inner, name, copy.deepcopy(getattr(inner, name)))
    space: spaces.Space[Any] = getattr(inner, name)
    return space
