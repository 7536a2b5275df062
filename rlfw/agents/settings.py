"""The settings of the agents for any env, apart from them so that reading these is quick."""

from dataclasses import dataclass
from typing import Literal

from rlfw.core.errors import UsageError
from rlfw.core.protocols import AgentSettings
from rlfw.core.settings import setting
from rlfw.core.specs import Demand, EnvSpec, Sampling

MOST_UNITS = 16_384
LARGEST_BATCH = 65_536


@dataclass(frozen=True, kw_only=True)
class RandomSettings(AgentSettings):
    """Picks each available action with equal chance: the baseline for any env."""

    uses_tensorflow = False


@dataclass(frozen=True, kw_only=True)
class DQNSettings(AgentSettings):
    """Deep Q-learning, with switches for double, dueling and n-step."""

    adjustable = (
        *("double", "loss", "learning_rate", "decay_to", "decay_steps", "optimizer_epsilon"),
        *("max_gradient_norm", "batch_size", "target_every"),
        *("epsilon_start", "epsilon_end", "epsilon_steps", "eval_epsilon"),
    )
    evaluation = ("eval_epsilon",)

    network: Literal["auto", "mlp", "nature", "small"] = setting(
        "auto", "Convolutions before the dense layers (auto: nature for frames, else mlp)."
    )
    hidden_units: tuple[int, ...] = setting(
        (128, 128), "Widths of the dense layers.", low=1, high=MOST_UNITS
    )
    layer_norm: bool = setting(True, "Normalise each dense layer before its activation.")
    dueling: bool = setting(False, "Estimate a state's value and its advantages apart.")
    double: bool = setting(True, "Pick the next action with the online network.")
    n_step: int = setting(5, "Steps of real reward in a target.", low=1, high=1000)
    discount: float = setting(0.99, "Weight of a reward one step later.", low=0, high=1)
    loss: Literal["huber", "squared"] = setting("squared", "The penalty on a TD error.")

    optimizer: Literal["adam", "rmsprop"] = setting(
        "adam", "rmsprop is the 2015 paper's, centered."
    )
    learning_rate: float = setting(1e-3, "The optimizer's step size.", above=0)
    decay_to: float = setting(0.1, "The share of it that is left in the end.", low=0, high=1)
    decay_steps: int = setting(100_000, "Steps over which it falls, linearly.", low=1)
    optimizer_epsilon: float = setting(1e-8, "Keeps the optimizer's divisor above 0.", above=0)
    max_gradient_norm: float | None = setting(10.0, "Clips the gradient (null: never).", above=0)

    batch_size: int = setting(64, "Transitions in an update.", low=1, high=LARGEST_BATCH)
    learning_starts: int = setting(1000, "Steps before the first update.", low=0)
    train_every: int = setting(64, "Steps between rounds of updates.", low=1)
    updates_per_round: int = setting(32, "Updates in a round.", low=1)
    target_every: int = setting(256, "Steps between copies to the target network.", low=1)

    epsilon_start: float = setting(1.0, "Chance of a random action at step 0.", low=0, high=1)
    epsilon_end: float = setting(0.04, "That chance from epsilon_steps on.", low=0, high=1)
    epsilon_steps: int = setting(8000, "Steps over which that chance moves linearly.", low=0)
    eval_epsilon: float = setting(0.0, "That chance in evaluation.", low=0, high=1)

    def demand(self, env: EnvSpec) -> Demand:
        refuse_changing_arms("dqn", env)
        if self.network in ("nature", "small") and not env.frames:
            raise UsageError(
                f"agent.network={self.network} needs frames, but this env gives vectors. "
                "Set agent.network=mlp."
            )
        schedule = Sampling(
            batch_size=self.batch_size,
            starts=self.learning_starts,
            every=self.train_every,
            updates=self.updates_per_round,
        )
        return Demand(schedule=schedule, n_step=self.n_step, discount=self.discount)

    def explores_until(self) -> int:
        return self.epsilon_steps if self.epsilon_start > self.epsilon_end else 0


def refuse_changing_arms(agent: str, env: EnvSpec) -> None:
    if env.changing_arms:
        raise UsageError(
            f"agent={agent} needs fixed actions, and this env's arms come and go. "
            "Use agent=neural_bandit, linucb or linear_ts."
        )
