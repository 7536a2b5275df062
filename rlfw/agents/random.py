"""The uniform policy."""

import functools
from collections.abc import Mapping

import numpy as np

from rlfw.agents.drawing import draw
from rlfw.agents.settings import RandomSettings
from rlfw.core.protocols import Policy
from rlfw.core.seeding import generator
from rlfw.core.specs import Device, Discrete, EnvSpec
from rlfw.core.state import State
from rlfw.core.types import Array, Batch, Decision, Learned, Observation


class RandomAgent:
    def __init__(self, settings: RandomSettings, env: EnvSpec, seed: int, device: Device) -> None:
        self._action = env.action
        self._rng = generator(seed, "acting")

    def act(self, observation: Observation, step: int) -> Decision:
        return self._decide(self._rng, observation)

    def policy(self, seed: int) -> Policy:
        return functools.partial(self._decide, generator(seed, "acting"))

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

    def learn(self, batch: Batch, steps: Array) -> Learned:
        return Learned(updates=0)

    def weights(self) -> Mapping[str, Array]:
        return {}

    def get_state(self) -> State:
        return {"rng": self._rng.bit_generator.state}

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
