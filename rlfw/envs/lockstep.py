"""Steps several single envs as one batched env, and starts their new episodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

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


class Outcome(NamedTuple):
    """The result of one step of a single env."""

    reward: float
    terminated: bool
    truncated: bool
    episode: Episode | None
    """Set when the episode is over, and the env must be restarted."""
    forced_action: int | None = None
    """Set when the env took this action in place of the one it was given."""


class SingleEnv(Stateful, Protocol):
    """One unbatched env, with its current observation."""

    observation: Values
    action_mask: Array | None

    def step(self, action: Any) -> Outcome: ...

    def restart(self) -> None: ...

    def close(self) -> None: ...


class Lockstep:
    """The base class of the sequential envs, which steps single envs one after another."""

    def __init__(self, envs: Sequence[SingleEnv], spec: EnvSpec) -> None:
        self._envs, self.spec = envs, spec

    def observe(self) -> Observation:
        envs = self._envs
        values = map_arrays(lambda *rows: np.array(rows), *(env.observation for env in envs))
        mask = np.array([env.action_mask for env in envs]) if self.spec.masked else None
        return Observation(values, action_mask=mask)

    def step(self, decision: Decision) -> Step:
        actions, propensity = _checked(decision, self.spec.action), decision.propensity_or_nan()
        each = actions.tolist() if actions.ndim == 1 else actions.copy()
        outcomes = [env.step(action) for env, action in zip(self._envs, each, strict=True)]
        reached = self.observe()
        for row, outcome in enumerate(outcomes):
            if outcome.forced_action is not None:
                actions[row], propensity[row] = outcome.forced_action, 1.0
            if outcome.episode:
                self._envs[row].restart()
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

    def get_state(self) -> State:
        state: State = {}
        for row, env in enumerate(self._envs):
            state |= prefixed(str(row), env.get_state())
        return state

    def set_state(self, state: State) -> None:
        faults = []
        for row, env in enumerate(self._envs):
            try:
                env.set_state(section(str(row), state))
            except NotRestoredError as fault:
                faults.append(fault)
        if faults:
            # The other envs may only seem to be restored.
            for env in self._envs:
                env.restart()
            raise faults[0]

    def close(self) -> None:
        for env in self._envs:
            env.close()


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
