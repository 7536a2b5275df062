"""The settings of PPO, SAC and BC, apart from them so that reading these is quick."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from rlfw.agents.settings import MOST_UNITS, MemorySettings, NetworkSettings
from rlfw.core.errors import UsageError
from rlfw.core.settings import inherited, setting
from rlfw.core.specs import ArraySpec, Continuous, Demand, Draining, EnvSpec, EnvTraits, Sampling

_ROLLOUTS_TO_SETTLE = 10


@dataclass(frozen=True, kw_only=True)
class PolicySettings(NetworkSettings):
    """What an agent with a policy network has."""

    adjustable: ClassVar[tuple[str, ...]] = (*NetworkSettings.adjustable, "eval_greedy")
    architecture: ClassVar[tuple[str, ...]] = (*NetworkSettings.architecture, "activation")
    evaluation = ("eval_greedy",)
    components: ClassVar[tuple[str, ...]] = ("network",)
    replaceable: ClassVar[Mapping[str, tuple[str, ...]]] = {}

    layer_norm: bool = inherited(NetworkSettings, "layer_norm", False)
    activation: Literal["relu", "tanh", "elu", "silu"] = setting("relu", "Of the dense layers.")
    eval_greedy: bool = setting(True, "Evaluate the most likely action, not a drawn one.")


@dataclass(frozen=True, kw_only=True)
class BCSettings(PolicySettings):
    """Behaviour cloning: imitates the actions of a data set."""

    hidden_units: tuple[int, ...] = inherited(NetworkSettings, "hidden_units", (256, 256))
    batch_size: int = inherited(NetworkSettings, "batch_size", 256)
    updates_per_round: int = setting(16, "Updates in a round.", low=1)
    learning_starts: int = setting(5000, "Steps before the first update.", low=0)

    def demand(self, env: EnvSpec) -> Demand:
        if not env.recorded:
            raise UsageError(
                "bc imitates recorded actions. Use env=dataset env.path=FOLDER. To record a "
                "policy: rlfw eval RUN_FOLDER --record FOLDER"
            )
        self.check_env(env)
        return Demand(schedule=_sampling(self))

    def idle_fields(self, env: EnvTraits) -> dict[str, str]:
        idle = dict.fromkeys(("discount", "normalize_rewards"), "in bc, which ignores rewards")
        if env.continuous:
            idle["eval_greedy"] = "in bc on continuous actions"
        return idle | super().idle_fields(env)


@dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(PolicySettings):
    """What an agent with a value network too has."""

    components: ClassVar[tuple[str, ...]] = ("network", "value_network")

    value_network: Literal["separate"] = setting(
        "separate", "The value network's torso (separate: like the policy's, with its own weights)."
    )
    value_hidden_units: tuple[int, ...] | None = setting(
        None, "Widths of its dense layers (null: agent.hidden_units).", low=1, high=MOST_UNITS
    )

    def check_env(self, env: EnvSpec) -> None:
        if not env.sequential or env.changing_arms:
            raise UsageError(
                "ppo and sac learn from episodes with fixed actions, and this env is a bandit. "
                "Use agent=neural_bandit, linucb or linear_ts."
            )
        super().check_env(env)


@dataclass(frozen=True, kw_only=True)
class PPOSettings(MemorySettings, ActorCriticSettings):
    """Proximal policy optimisation, for discrete, multi-discrete and continuous actions."""

    adjustable = (
        *ActorCriticSettings.adjustable,
        *("trace_decay", "epochs", "clip", "target_kl", "value_weight", "entropy_weight"),
    )
    architecture = (*MemorySettings.architecture, "activation")

    hidden_units: tuple[int, ...] = inherited(NetworkSettings, "hidden_units", (64, 64))
    # Declared again, since MemorySettings would bring back the default of NetworkSettings.
    layer_norm: bool = inherited(NetworkSettings, "layer_norm", False)
    activation: Literal["relu", "tanh", "elu", "silu"] = inherited(
        ActorCriticSettings, "activation", "tanh"
    )
    value_network: Literal["auto", "shared", "separate"] = setting(  # type: ignore[assignment]
        "auto", "Whether values come from the policy's own layers (auto: shared on frames)."
    )
    normalize_rewards: bool = setting(True, "Learn values in units of the returns' typical size.")
    optimizer_epsilon: float = inherited(NetworkSettings, "optimizer_epsilon", 1e-5)
    max_gradient_norm: float | None = inherited(NetworkSettings, "max_gradient_norm", 0.5)
    batch_size: int = inherited(NetworkSettings, "batch_size", 128)

    train_every: int = setting(1024, "Steps in a rollout, over all envs.", low=1)
    epochs: int = setting(10, "Passes over a rollout.", low=1, high=1000)
    trace_decay: float = setting(0.95, "Lambda of the advantage estimate (GAE).", low=0, high=1)
    clip: float = setting(0.2, "How far from 1 a probability ratio still pays.", above=0)
    target_kl: float | None = setting(
        None, "Skip a rollout's later epochs once the KL passes this (null: never).", above=0
    )
    normalize_advantages: bool = setting(True, "Standardise each minibatch's advantages.")
    value_weight: float = setting(0.5, "The squared value error's factor in the loss.", low=0)
    entropy_weight: float = setting(0.01, "The entropy bonus's factor in the loss.", low=0)
    initial_std: float = setting(
        1.0, "A continuous action's first deviation, in halves of its range.", above=0
    )

    def shares_network(self, env: EnvTraits) -> bool:
        return self.value_network == "shared" or (self.value_network == "auto" and env.frames)

    def demand(self, env: EnvSpec) -> Demand:
        self.check_env(env)
        memories = ["memory"] if self.shares_network(env.traits) else ["memory", "value_memory"]
        # The action as it was drawn, before the env clipped or replaced it.
        extras = {"sample": env.action.array, "log_prob": ArraySpec(()), "value": ArraySpec(())}
        return Demand(
            schedule=Draining(every=self.train_every, whole=True),
            discount=self.discount,
            extras=extras | self.memory_specs(*memories),
        )

    def explores_until(self) -> int:
        return _ROLLOUTS_TO_SETTLE * self.train_every

    def idle_fields(self, env: EnvTraits) -> dict[str, str]:
        idle = super().idle_fields(env)
        if not env.continuous:
            idle["initial_std"] = "on discrete actions"
        if self.shares_network(env):
            idle["value_hidden_units"] = "unless agent.value_network=separate"
        return idle


@dataclass(frozen=True, kw_only=True)
class SACSettings(ActorCriticSettings):
    """Soft actor-critic, for continuous actions within bounds."""

    adjustable = (*ActorCriticSettings.adjustable, "target_rate", "target_entropy")
    fine_tuning: ClassVar[Mapping[str, object]] = {"warm_up": "policy"}

    hidden_units: tuple[int, ...] = inherited(NetworkSettings, "hidden_units", (256, 256))
    decay_to: float = inherited(NetworkSettings, "decay_to", 1.0)
    max_gradient_norm: float | None = inherited(NetworkSettings, "max_gradient_norm", None)
    batch_size: int = inherited(NetworkSettings, "batch_size", 256)
    train_every: int = inherited(NetworkSettings, "train_every", 1)

    updates_per_round: int = setting(1, "Updates in a round.", low=1)
    learning_starts: int = setting(5000, "Steps before the first update.", low=0)
    warm_up: Literal["uniform", "policy"] = setting(
        "uniform", "Where those steps' actions come from (with run.init_from: policy)."
    )
    warm_up_correlation: float = setting(
        0.9, "How much of a uniform action's noise lasts to the next step.", low=0, high=0.999
    )
    n_step: int = setting(1, "Steps of real reward in a target.", low=1, high=1000)
    target_rate: float = setting(
        0.005,
        "Tau: the share of the critics that each update gives their targets.",
        above=0,
        high=1,
    )
    initial_temperature: float = setting(0.2, "The entropy bonus's first factor.", above=0)
    learn_temperature: bool = setting(True, "Move that factor to hold the policy's entropy.")
    target_entropy: float = setting(-1.0, "The entropy to hold, for each entry of an action.")

    def demand(self, env: EnvSpec) -> Demand:
        self.check_env(env)
        if not isinstance(env.action, Continuous):
            raise UsageError(
                f"sac needs continuous actions, and this env takes {env.action}. Use agent=ppo."
            )
        if not env.action.bounded.all():
            raise UsageError(
                f"sac squashes actions into their bounds, and entry {env.action.bounded.argmin()} "
                "of this env's has none. Give the action space finite bounds, or use agent=ppo."
            )
        return Demand(schedule=_sampling(self), n_step=self.n_step, discount=self.discount)

    def explores_until(self) -> int:
        return 2 * self.learning_starts

    def idle_fields(self, env: EnvTraits) -> dict[str, str]:
        idle = super().idle_fields(env)
        if not self.learn_temperature:
            idle["target_entropy"] = "with agent.learn_temperature=false"
        if self.warm_up == "policy":
            idle["warm_up_correlation"] = "with agent.warm_up=policy"
        return idle


def _sampling(settings: BCSettings | SACSettings) -> Sampling:
    return Sampling(
        batch_size=settings.batch_size,
        starts=settings.learning_starts,
        every=settings.train_every,
        updates=settings.updates_per_round,
    )
