"""An agent that asks the buffer for all that DQN does on Atari, and learns nothing from it."""

from dataclasses import dataclass

from rlfw.agents.random import RandomAgent
from rlfw.agents.settings import RandomSettings
from rlfw.plugin import Demand, EnvSpec, Registry, Sampling


@dataclass(frozen=True, kw_only=True)
class IdleLearnerSettings(RandomSettings):
    """Samples a batch of 32 every 4 steps, and acts at random."""

    def demand(self, env: EnvSpec) -> Demand:
        return Demand(schedule=Sampling(batch_size=32, starts=1000, every=4, updates=1))


def register(registry: Registry) -> None:
    registry.add("agent", "idle_learner", RandomAgent, IdleLearnerSettings)
