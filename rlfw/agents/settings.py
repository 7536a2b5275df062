"""The settings of the random agent, and the limits that those of the others share."""

from dataclasses import dataclass

from rlfw.core.errors import UsageError
from rlfw.core.protocols import AgentSettings
from rlfw.core.specs import EnvSpec

MOST_UNITS = 16_384
LARGEST_BATCH = 65_536


@dataclass(frozen=True, kw_only=True)
class RandomSettings(AgentSettings):
    """Picks each available action with equal probability: the baseline for any env."""

    uses_tensorflow = False


def refuse_changing_arms(agent: str, env: EnvSpec) -> None:
    if env.changing_arms:
        raise UsageError(
            f"{agent} needs fixed actions, and this env's arms come and go. "
            "Use agent=neural_bandit, linucb or linear_ts."
        )
