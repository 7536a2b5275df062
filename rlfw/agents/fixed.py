"""What the agents that learn nothing share."""

import abc
import functools
from collections.abc import Mapping

import numpy as np

from rlfw.core.protocols import Policy
from rlfw.core.seeding import generator
from rlfw.core.state import State
from rlfw.core.types import Array, Batch, Decision, Learned, Observation


class FixedPolicyAgent(abc.ABC):
    """An agent whose only state is its random generator."""

    def __init__(self, seed: int) -> None:
        self._rng = generator(seed, "acting")

    @abc.abstractmethod
    def _decide(self, rng: np.random.Generator, observation: Observation) -> Decision: ...

    def act(self, observation: Observation, step: int) -> Decision:
        return self._decide(self._rng, observation)

    def policy(self, seed: int) -> Policy:
        return functools.partial(self._decide, generator(seed, "acting"))

    def learn(self, batch: Batch, steps: Array) -> Learned:
        return Learned(updates=0)

    def weights(self) -> Mapping[str, Array]:
        return {}

    def get_state(self) -> State:
        return {"rng": self._rng.bit_generator.state}

    def set_state(self, state: State) -> None:
        self._rng.bit_generator.state = state["rng"]
