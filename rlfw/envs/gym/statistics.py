"""Keeps the running statistics of Gymnasium's `NormalizeObservation` and `NormalizeReward`."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers as builtin

from rlfw.core.errors import UsageError
from rlfw.core.extensions import Standardization
from rlfw.core.state import State
from rlfw.core.statistics import Moments
from rlfw.core.types import Array
from rlfw.envs.gym.making import AnyEnv, preserve_global_generators, wrappers

_FAR = 1e30


class WrapperStatistics:
    """The running statistics of one env's normalising wrappers, which outlast its episodes."""

    def __init__(self, env: AnyEnv) -> None:
        self._wrappers = list(wrappers(env))
        self._observations = self._of_kind(builtin.NormalizeObservation)
        self._rewards = self._of_kind(builtin.NormalizeReward)
        self._running = [one.obs_rms for one in self._observations]
        self._running += [one.return_rms for one in self._rewards]
        self.normalizes_observations = bool(self._observations)
        self.raw_score: _RawScore | None = None
        """Sums the rewards from before `NormalizeReward`, if the env has that."""
        if self._rewards:
            self.raw_score = self._rewards[-1].env = _RawScore(self._rewards[-1].env)

    def _of_kind(self, kind: type) -> list[Any]:
        return [one for one in self._wrappers if isinstance(one, kind)]

    def moments(self) -> list[Moments]:
        return [Moments(one.count, np.array(one.mean), np.array(one.var)) for one in self._running]

    def freeze(self, moments: Sequence[Moments]) -> None:
        self.set_moments(moments)
        for wrapper in (*self._observations, *self._rewards):
            wrapper.update_running_mean = False

    def set_moments(self, moments: Sequence[Moments]) -> None:
        for running, one in zip(self._running, moments, strict=True):
            running.count, running.mean, running.var = one.count, one.mean, one.variance

    def get_state(self) -> State:
        returns = {f"return_{n}": one.discounted_reward for n, one in enumerate(self._rewards)}
        return as_state(self.moments()) | returns

    def set_state(self, state: State) -> None:
        self.set_moments(from_state(state))
        for number, wrapper in enumerate(self._rewards):
            wrapper.discounted_reward = state[f"return_{number}"]

    def standardization(self, moments: Sequence[Moments]) -> Standardization | None:
        """Returns what the wrappers do to an observation, in the shape that the outermost gives."""
        if not self._observations:
            return None
        normalize, pooled = self._observations[0], moments[0]
        deviation = np.sqrt(pooled.variance + normalize.epsilon)
        far = np.full(pooled.mean.shape, _FAR)
        arrays = [pooled.mean, deviation, -far, far]
        if len(self._observations) > 1:
            raise UsageError(_cannot_follow(normalize))
        for wrapper in reversed(self._wrappers[: self._wrappers.index(normalize)]):
            arrays = _through_wrapper(wrapper, arrays)
        return Standardization(*(np.array(array, np.float32).ravel() for array in arrays))


def pooled(by_env: Sequence[Sequence[Moments]]) -> list[Moments]:
    """Returns each wrapper's moments over all envs."""
    return [functools.reduce(operator.add, moments) for moments in zip(*by_env, strict=True)]


def as_state(moments: Sequence[Moments]) -> State:
    state: State = {"counts": [float(one.count) for one in moments]}
    for number, one in enumerate(moments):
        state[f"moments_{number}"] = np.stack([one.mean, one.variance])
    return state


def from_state(state: State) -> list[Moments]:
    return [Moments(count, *state[f"moments_{n}"]) for n, count in enumerate(state["counts"])]


def _through_wrapper(
    wrapper: gymnasium.Wrapper[Any, Any, Any, Any], arrays: list[Array]
) -> list[Array]:
    """Returns each entry's mean, deviation and bounds, once `wrapper` has moved or clipped it."""
    if isinstance(wrapper, builtin.FrameStackObservation) and wrapper.padding_type == "reset":
        return [np.stack([array] * wrapper.stack_size) for array in arrays]
    if isinstance(wrapper, builtin.FlattenObservation | builtin.ReshapeObservation):
        return [array.reshape(wrapper.observation_space.shape or ()) for array in arrays]
    if isinstance(wrapper, builtin.TimeAwareObservation) and wrapper.flatten:
        time = (0, 1, -_FAR, _FAR)
        return [np.append(array, last) for array, last in zip(arrays, time, strict=True)]
    if isinstance(wrapper, gymnasium.ObservationWrapper):
        mean, deviation, low, high = arrays
        with np.errstate(all="ignore"):
            low, high = wrapper.observation(low), wrapper.observation(high)
        trials = [np.full(mean.shape, value, np.float32) for value in (-20, -3, -0.5, 0.25, 2, 20)]
        if np.shape(low) == mean.shape and all(
            np.array_equal(wrapper.observation(trial), trial.clip(low, high)) for trial in trials
        ):
            return [mean, deviation, low, high]
    elif _leaves_observations_unchanged(wrapper):
        return arrays
    raise UsageError(_cannot_follow(wrapper))


def _leaves_observations_unchanged(wrapper: gymnasium.Wrapper[Any, Any, Any, Any]) -> bool:
    """Tries a reset and a step through `wrapper`. This ends any episode in progress."""
    seen: list[Array] = []

    def note(observation: Array) -> Array:
        seen.append(np.array(observation))
        return observation

    inner, wrapper.env = wrapper.env, builtin.TransformObservation(wrapper.env, note, None)
    try:
        with preserve_global_generators():
            first = np.array_equal(wrapper.reset()[0], seen[-1])
            return first and np.array_equal(
                wrapper.step(wrapper.action_space.sample())[0], seen[-1]
            )
    finally:
        wrapper.env = inner


def _cannot_follow(wrapper: object) -> str:
    return (
        f"The env's {type(wrapper).__name__} changes observations after NormalizeObservation, so "
        "a policy cannot apply the statistics of training by itself. Make NormalizeObservation "
        "the outermost wrapper, or leave it out: rlfw's agents normalise their own inputs."
    )


class _RawScore(gymnasium.Wrapper[Any, Any, Any, Any]):
    value = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.value += float(result[1])
        return result
