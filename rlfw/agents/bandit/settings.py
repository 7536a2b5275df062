"""The settings of the bandit agents, in a module of their own that is quick to import."""

import importlib.util
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from rlfw.agents.settings import LARGEST_BATCH, MOST_UNITS, refuse_changing_arms
from rlfw.core.errors import UsageError
from rlfw.core.protocols import AgentSettings
from rlfw.core.settings import setting
from rlfw.core.specs import ArraySpec, Demand, Discrete, Draining, EnvSpec, EnvTraits
from rlfw.machine.installation import needs_extra

MAX_SHORTCUT = 128
"""The most inputs that reach a network's last layer directly. More are projected to this many."""

_MAX_MATRIX_ENTRIES = 100_000_000
_SAMPLES = "Posterior draws from which Thompson sampling's probabilities are computed."
_USED_BY_RULES = {
    "alpha": ("ucb", "thompson"),
    "samples": ("thompson",),
    "greed": ("squarecb",),
    "epsilon": ("epsilon_greedy",),
}


def last_layer_width(inputs: int, hidden_units: Sequence[int]) -> int:
    """Counts the last layer's inputs: the last hidden units, the raw inputs, and a constant."""
    return hidden_units[-1] + min(inputs, MAX_SHORTCUT) + 1


@dataclass(frozen=True, kw_only=True)
class BanditAgentSettings(AgentSettings):
    """The settings of every `BanditAgent`."""

    evaluation: ClassVar[tuple[str, ...]] = ("floor",)

    floor: float = setting(
        1e-4, "The share of the probability that is spread over all arms.", above=0, high=1
    )

    def demand(self, env: EnvSpec) -> Demand:
        if env.sequential:
            raise UsageError(
                "A bandit agent ignores where an action leads, and this env is sequential. "
                "Use agent=dqn here, or env=bandit."
            )
        if env.frames or not isinstance(env.observation, ArraySpec):
            given = "frames" if env.frames else "named arrays"
            raise UsageError(f"A bandit agent takes vectors, and this env gives {given}.")
        if env.masked or not isinstance(env.action, Discrete):
            raise UsageError(
                "A bandit agent chooses one arm. Give the env discrete actions, and say which are "
                "on offer with Arms, not with an action mask."
            )
        return Demand(schedule=Draining())

    def slots(self, env: EnvSpec) -> int:
        """Returns the number of arms that can have parameters of their own."""
        return env.num_actions


@dataclass(frozen=True, kw_only=True)
class AdaptiveSettings(BanditAgentSettings):
    """The settings of every `AdaptiveBandit`."""

    discount: float | None = setting(
        None,
        "Weight of a day's rows one day later (null: 1 until drift is detected).",
        above=0,
        high=1,
    )
    outliers: Literal["share", "keep"] = setting(
        "share",
        "Rare, huge rewards: share credits all arms alike at first; keep learns them as given.",
    )
    max_arms: int | None = setting(
        None,
        "The most arms to remember, if arms change (null: 4 times the first arms, at least 256).",
        low=1,
        high=100_000,
    )

    def demand(self, env: EnvSpec) -> Demand:
        if self.max_arms is not None and self.max_arms < env.num_actions:
            raise UsageError(
                f"agent.max_arms={self.max_arms} is below the {env.num_actions:,} arms that are "
                "live at once, so arms in use would be forgotten. Raise it, or leave it out."
            )
        return super().demand(env)

    def slots(self, env: EnvSpec) -> int:
        if not env.changing_arms:
            return env.num_actions
        return self.max_arms or max(256, 4 * env.num_actions)

    def _check_posterior(self, env: EnvSpec, size: int, advice: str) -> None:
        """Refuses a regression on `size` features that would outgrow about 2 GB."""
        entries = size * (size + self.slots(env) if env.arm_features else size * self.slots(env))
        if entries > _MAX_MATRIX_ENTRIES:
            raise UsageError(
                f"A posterior over {size:,} features with room for {self.slots(env):,} arms has "
                f"{entries:,} entries, and the limit is {_MAX_MATRIX_ENTRIES:,}. {advice}"
            )


@dataclass(frozen=True, kw_only=True)
class LinearSettings(AdaptiveSettings):
    """The settings that the two linear agents share."""

    adjustable: ClassVar[tuple[str, ...]] = ("alpha", "ridge", "discount", "outliers", "floor")
    evaluation = ("alpha", "floor")
    uses_tensorflow = False

    alpha: float | None = setting(
        None, "Strength of exploration, in reward units (null: follows the rewards' spread).", low=0
    )
    ridge: float = setting(1.0, "Precision of the prior on each weight.", above=0)

    def demand(self, env: EnvSpec) -> Demand:
        demand = super().demand(env)
        advice = "Use fewer features, or agent=neural_bandit."
        self._check_posterior(env, self.features(env), advice)
        return demand

    def features(self, env: EnvSpec) -> int:
        return (math.prod(env.observation_array.shape) + 1) * (env.arm_features + 1)


@dataclass(frozen=True, kw_only=True)
class LinUCBSettings(LinearSettings):
    """Ridge regression that takes the arm with the highest upper confidence bound."""


@dataclass(frozen=True, kw_only=True)
class LinearTSSettings(LinearSettings):
    """Ridge regression that takes each arm with its posterior probability of being the best."""

    adjustable = (*LinearSettings.adjustable, "samples")

    samples: int = setting(128, _SAMPLES, low=1, high=10_000)


@dataclass(frozen=True, kw_only=True)
class NeuralBanditSettings(AdaptiveSettings):
    """Predicts rewards with a network that is retrained at the end of each day."""

    adjustable = (
        *("alpha", "samples", "greed", "epsilon", "floor", "discount", "outliers", "memory"),
        *("weight_decay", "learning_rate", "batch_size", "updates_per_day"),
    )
    evaluation = ("exploration", "alpha", "greed", "epsilon", "floor")
    acts_with_tensorflow = False

    exploration: Literal["ucb", "thompson", "squarecb", "epsilon_greedy"] = setting(
        "ucb", "How predictions become probabilities."
    )
    alpha: float | None = setting(
        None, "ucb, thompson: the factor on the posterior's spread (null: 0.5, 1).", low=0
    )
    samples: int = setting(128, _SAMPLES, low=1, high=10_000)
    greed: float = setting(
        5.0, "squarecb: how quickly arms that look worse lose probability.", low=0
    )
    epsilon: float = setting(
        0.02, "epsilon_greedy: the probability of a random arm.", low=0, high=1
    )

    loss: Literal["auto", "squared", "log"] = setting(
        "auto", "The penalty on an error (auto: log as long as every reward is 0 or 1)."
    )
    memory: int = setting(50_000, "Earlier rows kept to train on again (0: today only).", low=0)
    hidden_units: tuple[int, ...] = setting(
        (64,), "Widths of the dense layers.", low=1, high=MOST_UNITS
    )
    weight_decay: float | None = setting(
        None, "Precision of the prior on each weight (null: follows the noise).", low=0
    )
    learning_rate: float = setting(1e-2, "Adam's step size.", above=0)
    batch_size: int = setting(64, "Rows in an update.", low=1, high=LARGEST_BATCH)
    updates_per_day: int = setting(
        48, "Updates a day: fewer on a well-predicted day, more on a long one.", low=1, high=10_000
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden_units:
            raise UsageError("agent.hidden_units is empty. For no hidden layer, use agent=linucb.")

    @property
    def has_posterior(self) -> bool:
        return self.exploration in ("ucb", "thompson")

    def demand(self, env: EnvSpec) -> Demand:
        demand = super().demand(env)
        if self.has_posterior:
            advice = "Use agent.exploration=squarecb, or a narrower last hidden layer."
            self._check_posterior(env, self.features(env), advice)
        return demand

    def features(self, env: EnvSpec) -> int:
        return last_layer_width(math.prod(env.observation_array.shape), self.hidden_units)

    def idle_fields(self, env: EnvTraits) -> dict[str, str]:
        unused = (name for name, rules in _USED_BY_RULES.items() if self.exploration not in rules)
        return dict.fromkeys(unused, f"with agent.exploration={self.exploration}")


@dataclass(frozen=True, kw_only=True)
class TFAgentsSettings(BanditAgentSettings):
    """One of TF-Agents' own bandit agents, which gin configures."""

    adjustable = ("floor", "batch_size", "updates_per_day")

    algorithm: Literal["linucb", "neural_epsilon_greedy"] = setting(
        "linucb", "LinearUCBAgent or NeuralEpsilonGreedyAgent."
    )
    batch_size: int = setting(64, "Rows in an update of a network.", low=1, high=LARGEST_BATCH)
    updates_per_day: int = setting(
        48, "A network's updates a day; a long day gets a multiple.", low=1, high=10_000
    )

    def demand(self, env: EnvSpec) -> Demand:
        demand = super().demand(env)
        refuse_changing_arms("agent=tf_agents", env)
        if not importlib.util.find_spec("tf_agents"):
            raise needs_extra("On this Python, agent=tf_agents", "tf-agents")
        return demand

    def idle_fields(self, env: EnvTraits) -> dict[str, str]:
        unused = ("batch_size", "updates_per_day") if self.algorithm == "linucb" else ()
        return dict.fromkeys(unused, "with agent.algorithm=linucb")
