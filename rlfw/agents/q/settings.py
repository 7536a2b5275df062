"""The settings of the Q agents, apart from them so that reading these is quick."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from rlfw.agents.settings import MemorySettings, NetworkSettings, refuse_changing_arms
from rlfw.core.errors import MisfitError, UsageError
from rlfw.core.settings import inherited, setting, spell
from rlfw.core.specs import Demand, Discrete, Draining, EnvSpec, EnvTraits, Sampling

_EPSILONS = ("epsilon_start", "epsilon_end", "epsilon_steps", "epsilon_delay")
_MOST_POINTS = 1000  # Of a distribution. A loss takes their square in memory for each row.


@dataclass(frozen=True, kw_only=True)
class QSettings(NetworkSettings):
    """What every Q agent adds to its network: a choice of optimizer, and a way to explore."""

    adjustable: ClassVar[tuple[str, ...]] = (
        *NetworkSettings.adjustable,
        *_EPSILONS,
        *("eval_epsilon", "noise_every"),
    )
    evaluation = ("eval_epsilon",)
    fine_tuning: ClassVar[Mapping[str, object]] = {"epsilon_start": 0.2}
    components: ClassVar[tuple[str, ...]] = ("network", "exploration", "loss")
    replaceable: ClassVar[Mapping[str, tuple[str, ...]]] = {
        "network": ("network",),
        "exploration": ("exploration", *_EPSILONS),
        "head": ("head", "dueling"),
        "loss": (
            "loss",
            "double",
            "huber_threshold",
            "temperature",
            "bonus",
            "lowest_log",
            "conservatism",
        ),
    }

    dueling: bool = setting(False, "Estimate a state's value and its advantages apart.")

    optimizer: Literal["adam", "rmsprop"] = setting(
        "adam", "Adam, or the centered RMSProp of Mnih et al. 2015."
    )

    exploration: Literal["epsilon_greedy"] = setting(
        "epsilon_greedy", "How training picks actions."
    )
    noisy: bool = setting(False, "Explore by learned noise in the dense layers, not by epsilon.")
    noise_scale: float = setting(0.5, "The learned noise's initial size.", above=0)
    noise_every: int = setting(1, "Steps between draws of the noise that each env acts by.", low=1)
    epsilon_start: float = setting(
        1.0, "Probability of a random action at step 0 (with run.init_from: 0.2).", low=0, high=1
    )
    epsilon_end: float = setting(0.04, "Epsilon at the end of its schedule.", low=0, high=1)
    epsilon_steps: int = setting(8000, "Steps over which epsilon moves linearly.", low=0)
    epsilon_delay: int = setting(0, "Steps before epsilon begins to move.", low=0)
    eval_epsilon: float = setting(0.0, "Epsilon in evaluation.", low=0, high=1)

    def check_env(self, env: EnvSpec) -> None:
        refuse_changing_arms("A Q agent", env)
        if not isinstance(env.action, Discrete):
            raise UsageError(
                f"A Q agent needs discrete actions, and this env takes {env.action}. "
                f"Use agent={'bc' if env.recorded else 'ppo'}, or leave agent out for the one that "
                "suits the env."
            )
        super().check_env(env)

    def explores_until(self) -> int:
        return (self.epsilon_delay + self.epsilon_steps) * (self.epsilon_start > self.epsilon_end)

    def idle_fields(self, env: EnvTraits) -> dict[str, str]:
        unused = _EPSILONS if self.noisy else ("noise_scale", "noise_every")
        cause = f"with agent.noisy={spell(self.noisy)}"
        return dict.fromkeys(unused, cause) | super().idle_fields(env)


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(QSettings):
    """The settings of a Q agent that learns from samples, towards a target network."""

    adjustable: ClassVar[tuple[str, ...]] = (*QSettings.adjustable, "double", "target_every")
    components: ClassVar[tuple[str, ...]] = (*QSettings.components, "augmentation")

    double: bool = setting(True, "Pick the next action with the online network.")
    n_step: int = setting(5, "Steps of real reward in a target.", low=1, high=1000)
    learning_starts: int = setting(1000, "Steps before the first update.", low=0)
    updates_per_round: int = setting(32, "Updates in a round.", low=1)
    target_every: int = setting(256, "Steps between copies to the target network.", low=1)
    augmentation: Literal["none", "drq"] = setting(
        "none", "Of the frames that are learned (drq: random shifts and intensity)."
    )
    shift_pixels: int = setting(4, "The largest shift, in each direction.", low=0, high=64)
    intensity_noise: float = setting(
        0.05, "The deviation of the factor on a stack's intensity.", low=0, high=0.5
    )

    def check_env(self, env: EnvSpec) -> None:
        super().check_env(env)
        if self.augmentation != "none" and not env.frame_arrays:
            raise UsageError(
                f"agent.augmentation={self.augmentation} needs frames, but this env gives vectors."
            )

    def idle_fields(self, env: EnvTraits) -> dict[str, str]:
        unused = () if self.augmentation == "drq" else ("shift_pixels", "intensity_noise")
        cause = f"with agent.augmentation={self.augmentation}"
        return dict.fromkeys(unused, cause) | super().idle_fields(env)

    def demand(self, env: EnvSpec) -> Demand:
        self.check_env(env)
        schedule = Sampling(
            batch_size=self.batch_size,
            starts=self.learning_starts,
            every=self.train_every,
            updates=self.updates_per_round,
        )
        return Demand(schedule=schedule, n_step=self.n_step, discount=self.discount)


@dataclass(frozen=True, kw_only=True)
class TDSettings(ReplaySettings):
    """The settings of an agent with a penalty on its TD errors."""

    adjustable: ClassVar[tuple[str, ...]] = (*ReplaySettings.adjustable, "loss")

    loss: Literal["huber", "squared"] = setting("squared", "The penalty on a TD error.")


@dataclass(frozen=True, kw_only=True)
class DQNSettings(TDSettings):
    """Deep Q-learning, with switches for double, dueling, n-step and noisy nets."""

    components = (*TDSettings.components, "head")

    # Double's lower values can hold a policy on a poor course, such as CartPole's slow drift.
    double: bool = inherited(TDSettings, "double", False)
    head: Literal["linear"] = setting("linear", "The last layer.")


@dataclass(frozen=True, kw_only=True)
class QRDQNSettings(ReplaySettings):
    """Learns the quantiles of each action's return."""

    adjustable = (*ReplaySettings.adjustable, "huber_threshold")

    loss: Literal["quantile_huber"] = setting("quantile_huber", "The loss on the quantiles.")
    quantiles: int = setting(16, "Quantiles for each action.", low=1, high=_MOST_POINTS)
    huber_threshold: float = setting(
        1.0, "The error from which the loss is linear (0: everywhere).", low=0
    )


@dataclass(frozen=True, kw_only=True)
class RainbowSettings(TDSettings):
    """C51, noisy nets, dueling, double and n-step, on a prioritized buffer."""

    dueling: bool = inherited(TDSettings, "dueling", True)
    noisy: bool = inherited(TDSettings, "noisy", True)
    noise_every: int = inherited(TDSettings, "noise_every", 3200)
    distributional: bool = setting(True, "Learn each return's distribution, not by agent.loss.")
    atoms: int = setting(51, "Atoms of each return's distribution.", low=2, high=_MOST_POINTS)
    min_return: float | None = setting(None, "The lowest atom (null: from the rewards).")
    max_return: float | None = setting(None, "The highest atom (null: from the rewards).")

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.min_return, self.max_return
        if low is not None and high is not None and low >= high:
            raise UsageError(
                f"agent.min_return={self.min_return} must be below "
                f"agent.max_return={self.max_return}."
            )
        if self.distributional and None in (low, high) and not self.normalize_rewards:
            raise MisfitError(
                "With agent.normalize_rewards=false, the support cannot come from the rewards. "
                "Set agent.min_return and agent.max_return."
            )

    def idle_fields(self, env: EnvTraits) -> dict[str, str]:
        unused = ("loss",) if self.distributional else ("atoms", "min_return", "max_return")
        cause = f"with agent.distributional={spell(self.distributional)}"
        idle = super().idle_fields(env)
        idle |= {name: cause for name in unused if name not in self.plugged}
        if self.distributional and None not in (self.min_return, self.max_return):
            idle["normalize_rewards"] = "with both agent.min_return and agent.max_return"
        return idle


@dataclass(frozen=True, kw_only=True)
class MunchausenSettings(TDSettings):
    """Soft Q-learning that adds its own policy's logarithm to the reward."""

    adjustable = (*TDSettings.adjustable, "temperature", "bonus", "lowest_log")

    double: bool = inherited(TDSettings, "double", False)
    temperature: float = setting(0.03, "Tau, the temperature of the softmax policy.", above=0)
    bonus: float = setting(0.9, "Alpha, the logarithm's factor (0: soft DQN).", low=0, high=1)
    lowest_log: float = setting(-1.0, "l0, which clips the logarithm times tau.", high=0)


@dataclass(frozen=True, kw_only=True)
class CQLSettings(TDSettings):
    """Conservative Q-learning: improves on a data set with discrete actions."""

    adjustable = (*TDSettings.adjustable, "conservatism")

    # Longer returns would be those of the policy that was recorded.
    n_step: int = inherited(TDSettings, "n_step", 1)
    loss: Literal["huber", "squared"] = inherited(TDSettings, "loss", "huber")
    learning_starts: int = inherited(TDSettings, "learning_starts", 5000)
    conservatism: float = setting(
        1.0, "Alpha: how far the values of actions that the data lacks are held down.", low=0
    )


@dataclass(frozen=True, kw_only=True)
class PQNSettings(MemorySettings, QSettings):
    """Q-learning from each rollout's lambda returns, with no replay and no target network."""

    adjustable = (*QSettings.adjustable, "trace_decay", "epochs", "loss")

    convolution_norm: bool = inherited(QSettings, "convolution_norm", True)
    epsilon_end: float = inherited(QSettings, "epsilon_end", 0.2)
    train_every: int = setting(512, "Steps in a rollout, over all envs.", low=1)
    trace_decay: float = setting(0.9, "Lambda: 0 is one step, and 1 the rollout.", low=0, high=1)
    epochs: int = setting(8, "Passes over a rollout.", low=1, high=1000)
    loss: Literal["huber", "squared"] = inherited(TDSettings, "loss", "squared")

    def demand(self, env: EnvSpec) -> Demand:
        self.check_env(env)
        extras = self.memory_specs("memory")
        return Demand(
            schedule=Draining(every=self.train_every), discount=self.discount, extras=extras
        )
