"""Carries two things from one step of each env to the next: episode starts and policy state."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from rlfw.core.specs import EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Observation, Step


class EpisodeTracker:
    """Fills in `Observation.first` and `Observation.policy_state`, so that no env has to."""

    def __init__(self, env: EnvSpec) -> None:
        self._env = env
        self.restart()

    def restart(self) -> None:
        """Notes that every env is at the start of an episode."""
        self._first = np.ones(self._env.num_envs, bool)
        self._policy_state: Mapping[str, Array] = {}

    def annotate(self, observation: Observation) -> Observation:
        # Each row of a bandit is an episode of its own.
        first = self._first if self._env.sequential else np.ones(len(observation), bool)
        return dataclasses.replace(observation, first=first, policy_state=self._policy_state)

    def advance(self, step: Step, policy_state: Mapping[str, Array]) -> None:
        """Takes the state that the policy left, and zeroes its rows whose episodes have ended."""
        if self._env.sequential:
            self._first = np.logical_or(step.terminated, step.truncated)
            self._policy_state = {name: np.array(array) for name, array in policy_state.items()}
            for array in self._policy_state.values():
                array[self._first] = 0

    def get_state(self) -> State:
        starting = np.flatnonzero(self._first).tolist() if self._env.sequential else []
        return {"starting_envs": starting, **prefixed("policy_state", dict(self._policy_state))}

    def set_state(self, state: State) -> None:
        self._first = np.isin(np.arange(self._env.num_envs), state["starting_envs"])
        self._policy_state = section("policy_state", state)
