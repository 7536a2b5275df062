"""The settings that the deep agents share, and those of the agents that never learn."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from rlfw.core.errors import MisfitError, UsageError
from rlfw.core.protocols import AgentSettings
from rlfw.core.settings import setting
from rlfw.core.specs import ArraySpec, Demand, EnvSpec, EnvTraits

MOST_UNITS = 16_384
LARGEST_BATCH = 65_536


@dataclass(frozen=True, kw_only=True)
class RandomSettings(AgentSettings):
    """Picks each available action with equal probability: the baseline for any env."""

    uses_tensorflow = False


@dataclass(frozen=True, kw_only=True)
class ScriptedSettings(AgentSettings):
    """A hand-written policy: a function from one of the env's observations to an action."""

    uses_tensorflow = False
    code_paths = ("function",)

    function: str | None = setting(None, "The function, as MODULE:NAME.")

    def demand(self, env: EnvSpec) -> Demand:
        if not self.function:
            raise UsageError(
                "agent=scripted needs a function. For act in rules.py: agent.function=rules:act"
            )
        return super().demand(env)


@dataclass(frozen=True, kw_only=True)
class NetworkSettings(AgentSettings):
    """What every deep agent has: a network, normalisers and an optimizer."""

    adjustable: ClassVar[tuple[str, ...]] = (
        *("learning_rate", "decay_to", "decay_steps", "optimizer_epsilon", "max_gradient_norm"),
        "batch_size",
    )
    architecture: ClassVar[tuple[str, ...]] = (
        *("network", "hidden_units", "layer_norm", "convolution_norm", "motion_gain"),
        *("frame_mean", "normalize_observations"),
    )

    network: Literal["auto", "mlp", "nature", "small", "tiny", "impala"] = setting(
        "auto", "Convolutions before the dense layers (auto: by the frames' size, or mlp)."
    )
    hidden_units: tuple[int, ...] = setting(
        (128, 128), "Widths of the dense layers.", low=1, high=MOST_UNITS
    )
    layer_norm: bool = setting(True, "Normalise each dense layer before its activation.")
    convolution_norm: bool = setting(False, "Normalise each convolution before its activation.")
    motion_gain: float = setting(
        0.0, "Show older frames as this times their difference from the newest (0: plain).", low=0
    )
    frame_mean: float | None = setting(
        None, "With motion_gain, is taken off the newest frame (null: its own mean).", low=0, high=1
    )
    discount: float = setting(0.99, "Weight of a reward one step later.", low=0, high=1)

    normalize_observations: bool = setting(
        True, "Standardise each entry of a vector by the statistics of the training data."
    )
    normalize_rewards: bool = setting(True, "Learn in units of the rewards' typical size.")

    learning_rate: float = setting(1e-3, "The optimizer's step size.", above=0)
    decay_to: float = setting(0.1, "The learning rate's final share of its first.", low=0, high=1)
    decay_steps: int = setting(100_000, "Steps over which the learning rate falls.", low=1)
    optimizer_epsilon: float = setting(1e-8, "Keeps the optimizer's divisor above 0.", above=0)
    max_gradient_norm: float | None = setting(10.0, "Clips the gradient (null: never).", above=0)
    batch_size: int = setting(64, "Transitions in an update.", low=1, high=LARGEST_BATCH)
    train_every: int = setting(64, "Steps between rounds of updates.", low=1)

    def check_env(self, env: EnvSpec) -> None:
        if self.network in ("auto", "mlp") or env.frame_arrays or "network" in self.plugged:
            return
        raise UsageError(
            f"agent.network={self.network} needs frames, but this env gives vectors. "
            "Set agent.network=mlp."
        )

    def idle_fields(self, env: EnvTraits) -> dict[str, str]:
        idle = {}
        if self.decay_to == 1:
            idle["decay_steps"] = "with agent.decay_to=1"
        if not env.vectors:
            idle["normalize_observations"] = "on frames"
        if not self.motion_gain:
            idle["frame_mean"] = "with agent.motion_gain=0"
        if not env.frames:
            idle |= dict.fromkeys(("motion_gain", "frame_mean", "convolution_norm"), "on vectors")
        elif self.network == "mlp":
            idle["convolution_norm"] = "with agent.network=mlp"
        return idle


@dataclass(frozen=True, kw_only=True)
class MemorySettings(NetworkSettings):
    """The settings of an agent that learns from whole rollouts, and so can have a memory."""

    architecture: ClassVar[tuple[str, ...]] = (
        *NetworkSettings.architecture,
        *("recurrent", "memory_units"),
    )

    recurrent: bool = setting(False, "Remember earlier steps of the episode, with a GRU.")
    memory_units: int = setting(64, "The width of that memory.", low=1, high=MOST_UNITS)
    sequence_length: int = setting(
        16, "Steps that the memory's gradient reaches back through.", low=1, high=128
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.batch_size % self.steps_in_sequence:
            raise MisfitError(
                f"agent.batch_size={self.batch_size} must be a multiple of agent.sequence_length="
                f"{self.sequence_length}, since a recurrent agent learns from whole sequences."
            )

    @property
    def steps_in_sequence(self) -> int:
        return self.sequence_length if self.recurrent else 1

    def memory_specs(self, *names: str) -> dict[str, ArraySpec]:
        """The extras that store each named memory before a step and after it."""
        both = (key for name in names for key in (name, f"next_{name}"))
        return dict.fromkeys(both if self.recurrent else (), ArraySpec((self.memory_units,)))

    def check_env(self, env: EnvSpec) -> None:
        super().check_env(env)
        if self.recurrent and not env.sequential:
            raise UsageError("agent.recurrent=true needs episodes, and a bandit's rows have none.")

    def idle_fields(self, env: EnvTraits) -> dict[str, str]:
        unused = () if self.recurrent else ("memory_units", "sequence_length")
        return dict.fromkeys(unused, "with agent.recurrent=false") | super().idle_fields(env)


def refuse_changing_arms(agent: str, env: EnvSpec) -> None:
    if env.changing_arms:
        raise UsageError(
            f"{agent} needs fixed actions, and this env's arms come and go. "
            "Use agent=neural_bandit, linucb or linear_ts."
        )
