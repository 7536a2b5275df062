"""Steps several single envs as one batched env, and starts their new episodes."""

from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from rlfw.core.errors import NotRestoredError, TrainingError
from rlfw.core.protocols import Stateful
from rlfw.core.specs import ActionSpec, Continuous, Discrete, EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import (
    Array,
    Decision,
    Episode,
    Observation,
    Step,
    Values,
    first_not_finite,
    map_arrays,
)

_T = TypeVar("_T")


class Outcome(NamedTuple):
    """The result of one step of a single env."""

    reward: float
    terminated: bool
    truncated: bool
    episode: Episode | None
    """Set when the episode is over, and the env must be restarted."""
    forced_action: int | None = None
    """Set when the env took this action in place of the one it was given."""
    past_bounds: str | None = None
    """Describes an observation outside its space's bounds, once there has been one."""


class SingleEnv(Stateful, Protocol):
    """One unbatched env, with its current observation."""

    observation: Values
    action_mask: Array | None

    def step(self, action: Any) -> Outcome: ...

    def restart(self) -> None: ...

    def close(self) -> None: ...


class EnvGroup(Protocol):
    """Some single envs, in this process or in workers."""

    def observe(self) -> Observation: ...

    def step(self, actions: Sequence[Any]) -> tuple[list[Outcome], Observation]:
        """Returns the outcomes and what was reached, and restarts the envs whose episodes ended."""

    def each(self, function: Callable[..., _T], *columns: Sequence[Any]) -> list[_T]:
        """Calls `function` with each env and that env's entry of each column."""

    def close(self) -> None: ...


class LocalEnvs:
    """An `EnvGroup` that steps its envs one after another, in this process."""

    def __init__(self, envs: Sequence[SingleEnv]) -> None:
        self._envs, self._masked = envs, envs[0].action_mask is not None

    def observe(self) -> Observation:
        envs = self._envs
        values = map_arrays(lambda *rows: np.array(rows), *(env.observation for env in envs))
        mask = np.array([env.action_mask for env in envs]) if self._masked else None
        return Observation(values, action_mask=mask)

    def step(self, actions: Sequence[Any]) -> tuple[list[Outcome], Observation]:
        outcomes = [env.step(action) for env, action in zip(self._envs, actions, strict=True)]
        reached = self.observe()
        for env, outcome in zip(self._envs, outcomes, strict=True):
            if outcome.episode:
                env.restart()
        return outcomes, reached

    def each(self, function: Callable[..., _T], *columns: Sequence[Any]) -> list[_T]:
        return [function(*row) for row in zip(self._envs, *columns, strict=True)]

    def close(self) -> None:
        self.each(methodcaller("close"))


class Lockstep:
    """The base class of the sequential envs, which makes one batched env of a group."""

    def __init__(self, group: EnvGroup, spec: EnvSpec) -> None:
        self.group, self.spec = group, spec

    def observe(self) -> Observation:
        return self.group.observe()

    def step(self, decision: Decision) -> Step:
        actions, propensity = _checked(decision, self.spec.action), decision.propensity_or_nan()
        outcomes, reached = self._step(actions.tolist() if actions.ndim == 1 else actions.copy())
        for row, outcome in enumerate(outcomes):
            if outcome.forced_action is not None:
                actions[row], propensity[row] = outcome.forced_action, 1.0
        return Step(
            action=actions,
            propensity=propensity,
            reward=np.array([outcome.reward for outcome in outcomes], np.float32),
            terminated=np.array([outcome.terminated for outcome in outcomes]),
            truncated=np.array([outcome.truncated for outcome in outcomes]),
            next_observation=reached.values,
            next_action_mask=reached.action_mask,
            episodes=tuple(outcome.episode for outcome in outcomes if outcome.episode),
        )

    def _step(self, actions: Any) -> tuple[list[Outcome], Observation]:
        return self.group.step(actions)

    def get_state(self) -> State:
        state: State = {}
        for row, own in enumerate(self.group.each(methodcaller("get_state"))):
            state |= prefixed(str(row), own)
        return state

    def set_state(self, state: State) -> None:
        states = [section(str(row), state) for row in range(self.spec.num_envs)]
        if faults := [fault for fault in self.group.each(_restore, states) if fault]:
            # The other envs may only seem to be restored.
            self.group.each(methodcaller("restart"))
            raise NotRestoredError(faults[0])

    def close(self) -> None:
        self.group.close()


def _restore(env: SingleEnv, state: State) -> str | None:
    """Restores `env`, or returns the reason that it cannot be."""
    try:
        env.set_state(state)
    except NotRestoredError as fault:
        return str(fault)
    return None


def _checked(decision: Decision, spec: ActionSpec) -> Array:
    """Returns a copy of the actions, with continuous ones clipped to their bounds."""
    if isinstance(spec, Discrete):
        return decision.checked_action(spec.count)
    actions = decision.action
    if actions.shape[1:] != spec.array.shape:
        raise ValueError(f"An action has the shape {spec.array.shape}, not {actions.shape[1:]}.")
    if entry := first_not_finite("action", actions):
        raise TrainingError(f"The agent chose {entry}. Lower agent.learning_rate.")
    if isinstance(spec, Continuous):
        return spec.clip(actions)
    if not spec.contains(actions):
        raise ValueError(f"Each entry of an action must be from 0 to below {spec.counts}.")
    return actions.astype(np.int32)
