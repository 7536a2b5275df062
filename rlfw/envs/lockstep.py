"""Steps several single envs as one batched env, and starts their new episodes."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from rlfw.core.errors import NotRestoredError
from rlfw.core.protocols import Stateful
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Decision, Episode, Observation, Step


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

    observation: Array

    def step(self, action: int) -> Outcome: ...

    def restart(self) -> None: ...

    def close(self) -> None: ...


class Lockstep:
    """The base class of the sequential envs, which steps single envs one after another."""

    def __init__(self, envs: Sequence[SingleEnv], num_actions: int) -> None:
        self._envs = envs
        self._num_actions = num_actions

    def observe(self) -> Observation:
        return Observation(np.array([env.observation for env in self._envs]))

    def step(self, decision: Decision) -> Step:
        actions = decision.checked_action(self._num_actions)
        propensity = decision.propensity_or_nan()
        outcomes = [env.step(a) for env, a in zip(self._envs, actions.tolist(), strict=True)]
        next_observation = self.observe().values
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
            next_observation=next_observation,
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
