"""One Gymnasium env, which is saved as its episode's seed and the actions since."""

import contextlib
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
from rlfw.core.statistics import Moments
from rlfw.core.types import Array, Values, named_arrays
from rlfw.envs.gym.actions import MASK, ActionAdapter, MaskSource, flat_mask, mask_source
from rlfw.envs.gym.info import InfoNumbers
from rlfw.envs.gym.making import (
    AnyEnv,
    GlobalStream,
    may_use_global_generators,
    renew_box2d_world,
    seed_global_generators,
)
from rlfw.envs.gym.observations import Encoder
from rlfw.envs.gym.space_check import OutOfSpaceError
from rlfw.envs.gym.statistics import WrapperStatistics
from rlfw.envs.lockstep import Outcome

_log = logging.getLogger(__name__)

_LARGEST_REWARD = float(np.finfo(np.float32).max)
_MASK_ADVICE = "Correct the env, or ignore its masks with gymnasium.action_masks=false."


class SingleGymEnv:
    """One Gymnasium env, whose state is how its episode began and the actions since.

    Each episode has a seed, for the env's own generator and for the global ones. Restoring replays
    the episode.
    """

    def __init__(
        self,
        env: AnyEnv,
        encode: Encoder,
        adapter: ActionAdapter,
        rng: np.random.Generator,
        stream: GlobalStream,
        statistics: WrapperStatistics | None,
        is_truncated: Callable[[int], bool],
        *,
        masks: bool,
    ) -> None:
        """`is_truncated` says whether an episode of so many steps is cut off."""
        self._env, self._encode, self._rng, self._stream = env, encode, rng, stream
        # Swapping the global generators takes as long as a step of CartPole.
        self._step_stream = stream if may_use_global_generators(env) else contextlib.nullcontext()
        self._statistics, self._is_truncated = statistics, is_truncated
        self._raw_score = statistics.raw_score if statistics else None
        self._adapter, self._obeys_masks, self._seeks_mask = adapter, masks, masks
        self._mask_source: MaskSource | None = None
        self.action_mask: Array | None = None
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
        self._actions: list[Any] = []
        self._score, self._info = 0.0, InfoNumbers()
        if self._raw_score:
            self._raw_score.value = 0.0
        for number, space in enumerate(self._spaces, 1):
            space.seed(seed + number)
        renew_box2d_world(self._env)
        with self._stream:
            seed_global_generators(seed)
            if emulator:
                self._atari.np_random = np.random.default_rng(seed)
            observation, info = self._env.reset(seed=None if emulator else seed)
            if self._seeks_mask:
                self._mask_source = mask_source(self._env, observation, info)
                self._seeks_mask = False
            self._read_mask(observation, info, ended=False)
        self.observation = self._encoded(observation)

    def step(self, action: Any) -> Outcome:
        with self._step_stream:
            observation, reward, terminated, truncated, info = self._env.step(self._adapter(action))
            self._actions.append(action)
            self._read_mask(observation, info, ended=terminated or truncated)
        self.observation, reward = self._encoded(observation), float(reward)
        if math.isnan(reward) or abs(reward) > _LARGEST_REWARD:
            raise UsageError(
                self._error_message(f"the reward {reward}, which is not a finite float32")
            )
        self._score = self._raw_score.value if self._raw_score else self._score + reward
        truncated = truncated or self._is_truncated(len(self._actions))
        if info:
            self._info.add(info)
        ended = terminated or truncated
        episode = self._info.episode(self._score, len(self._actions)) if ended else None
        past_bounds = check.past_bounds if (check := self._encode.check) else None
        return Outcome(reward, bool(terminated), bool(truncated), episode, None, past_bounds)

    def _read_mask(self, observation: Any, info: dict[str, Any], *, ended: bool) -> None:
        if not self._mask_source:
            if self._obeys_masks and isinstance(info, dict) and MASK in info:
                late = self._error_message("an action mask, though its first reset had none")
                raise UsageError(f"{late} {_MASK_ADVICE}")
            return
        try:
            self.action_mask = flat_mask(self._mask_source(observation, info), self._adapter.spec)
        except ValueError as fault:
            if not ended:
                raise UsageError(f"{self._error_message(str(fault))} {_MASK_ADVICE}") from None
            # No action follows an episode's end, so an env need not say which would be allowed.
            self.action_mask = np.ones_like(self.action_mask)

    def _encoded(self, observation: Any) -> Values:
        try:
            return self._encode(observation)
        except OutOfSpaceError as error:
            advice = "Correct the env, or its observation_space."
            raise UsageError(f"{self._error_message(str(error))} {advice}") from None

    def _error_message(self, what: str) -> str:
        steps = len(self._actions)
        when = f"At step {steps:,} of an episode" if steps else "At a reset (step 0)"
        return f"{when}, {type(self._env.unwrapped).__name__} gave {what}."

    def moments(self) -> list[Moments]:
        """Returns the statistics of each of the env's normalising wrappers."""
        return self._statistics.moments() if self._statistics else []

    def start_with(self, moments: list[Moments]) -> None:
        """Gives those wrappers statistics to go on from, and starts an episode with them."""
        assert self._statistics
        self._statistics.set_moments(moments)
        self.restart()

    def get_state(self) -> State:
        state = {
            "episode_seed": self._seed,
            "actions": np.array(self._actions, self._adapter.spec.array.dtype),
            **named_arrays("observation", self.observation),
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
            ended = any(self.step(action).episode for action in state["actions"])
        except Exception:  # In another state than the saved one, an action may be illegal.
            _log.debug("Replaying the episode failed.", exc_info=True)
            ended = True
        if self._statistics:
            self._statistics.set_state(section("statistics", state))
        arrays = named_arrays("observation", self.observation).items()
        same = all(np.array_equal(array, state[name], equal_nan=True) for name, array in arrays)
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
