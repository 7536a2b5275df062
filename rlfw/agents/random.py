"""The uniform policy."""

import numpy as np

from rlfw.agents.drawing import draw
from rlfw.agents.fixed import FixedPolicyAgent
from rlfw.agents.settings import RandomSettings
from rlfw.core.specs import Device, Discrete, EnvSpec
from rlfw.core.types import Decision, Observation


class RandomAgent(FixedPolicyAgent):
    def __init__(self, settings: RandomSettings, env: EnvSpec, seed: int, device: Device) -> None:
        super().__init__(seed)
        self._action = env.action

    def _decide(self, rng: np.random.Generator, observation: Observation) -> Decision:
        if not isinstance(self._action, Discrete):
            return Decision(self._action.sample(len(observation), rng, observation.action_mask))
        arms = observation.arms
        available = arms.available if arms else observation.action_mask
        if available is None:
            available = np.ones((len(observation), self._action.count))
        return draw(
            available / available.sum(axis=1, keepdims=True), rng, arms.ids if arms else None
        )
