"""The three parts of a run, env, buffer and agent, and the settings that each must have.

A new part goes in `envs/`, `buffers/` or `agents/`, with a line in `config/builtin.py` and a file
in `conf/`. A new file format for users' logs is not an env: it is a `Source` in `tables/`.
docs/architecture.md says where other things go, and docs/glossary.md explains the words.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

from rlfw.core.objectives import EVAL_RETURN, Objective
from rlfw.core.settings import Settings, setting
from rlfw.core.specs import Demand, EnvSpec, EnvTraits
from rlfw.core.state import State
from rlfw.core.types import Array, Batch, Decision, Learned, Observation, Step, Transitions

Policy = Callable[[Observation], Decision]


class Stateful(Protocol):
    """An object that can give and take all that it needs to go on exactly."""

    def get_state(self) -> State:
        """A snapshot, which later calls on this object do not change."""

    def set_state(self, state: State) -> None:
        """Goes on from a snapshot of an object with the same settings."""


class Env(Stateful, Protocol):
    """A batch of environments, each of which starts its next episode by itself.

    It is made as `Env(settings, seed)`. If its saved episodes cannot go on, `set_state` starts new
    ones and raises `NotRestoredError`.
    """

    spec: EnvSpec

    def observe(self) -> Observation:
        """Returns the observation to act on next. Later calls do not change its arrays."""

    def step(self, decision: Decision) -> Step:
        """Takes an action for each row. A bandit also takes actions for only the first rows."""

    def spawn(self, seed: int) -> "Env":
        """Makes a separate env of the same task, with one episode at a time, for evaluation."""

    def close(self) -> None: ...


class Buffer(Stateful, Protocol):
    """Stores transitions for an agent to learn from. When full, it drops the oldest.

    It is made as `Buffer(settings, env_spec, demand, seed)`. docs/plugins.md lists what else a
    buffer may have, such as `dropped` and `iter_state`.
    """

    capacity: int

    def __len__(self) -> int: ...

    def add(self, transitions: Transitions) -> None: ...

    def sample(self, batch_size: int) -> Batch: ...

    def drain(self) -> Batch:
        """Returns every transition, oldest first, and leaves the buffer empty."""

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Goes on from a snapshot, in which each look-up may read an array from a disk."""


class Agent(Stateful, Protocol):
    """Chooses actions and learns. It is made as `Agent(settings, env_spec, seed, device)`.

    If it has a method `end_day()`, that is called once the last rows of a bandit's day are learned.
    """

    def act(self, observation: Observation, step: int) -> Decision:
        """Chooses training's actions, with exploration, after `step` steps."""

    def learn(self, batch: Batch, steps: Array) -> Learned:
        """Learns from `len(steps)` minibatches laid end to end, each due at its step.

        An on-policy or bandit agent gets the whole buffer as a single batch.
        """

    def policy(self, seed: int) -> Policy:
        """Returns the policy to evaluate. Using it leaves the agent's state as it is."""

    def weights(self) -> Mapping[str, Array]:
        """Returns every array that the policy depends on."""


def lacks(part: object, protocol: type) -> list[str]:
    """Lists the members of `protocol` that `part` lacks, or only inherits from the protocol."""
    missing = []
    for base in reversed(protocol.mro()):
        members = vars(base) | inspect.get_annotations(base)
        for name, declared in members.items() if base.__module__.startswith("rlfw.") else ():
            if not name.startswith("_") or name == "__len__":
                inherited = getattr(type(part), name, None) is declared
                missing += [name] * (inherited or not hasattr(part, name))
    return missing


class Loadable(Protocol):
    def load(self) -> Callable[..., Any]: ...


@dataclass(frozen=True, kw_only=True)
class EnvSettings(Settings):
    prefix: ClassVar[str] = "env."
    data_paths: ClassVar[tuple[str, ...]] = ("path",)
    """The fields that may name the env's data. Reports tell runs apart by that data."""
    kind: ClassVar[Literal["control", "atari", "bandit", "logs", "dataset"]] = "control"
    """The kind of env, which picks the default agent, the run's length and the tunings."""
    ends: ClassVar[bool] = False
    """Whether the env's data has an end."""
    objective: ClassVar[Objective] = EVAL_RETURN
    """What a search in this env optimises."""

    def steps_in_data(self) -> int | None:
        """Returns the `EnvSpec.length` of an env that `ends`, or None if no data is named yet."""
        return None


@dataclass(frozen=True, kw_only=True)
class BufferSettings(Settings):
    prefix: ClassVar[str] = "buffer."

    capacity: int = setting(100_000, "Transitions kept, over all envs.", low=1)

    def bytes_when_full(self, env: Env, demand: Demand) -> int:
        """Estimates the full buffer's size in bytes, or returns 0 if unknown. Never steps `env`."""
        return 0

    def ways_to_shrink(self, env: EnvSpec) -> str:
        return "Lower it."


@dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings):
    prefix: ClassVar[str] = "agent."
    evaluation: ClassVar[tuple[str, ...]] = ()
    """The fields that belong beside a score, because they set how the policy plays."""
    architecture: ClassVar[tuple[str, ...]] = ()
    """The fields that decide what the weights compute, which `run.init_from` must keep."""
    fine_tuning: ClassVar[Mapping[str, object]] = {}
    """The defaults that differ in a run with `run.init_from`."""
    code_paths: ClassVar[tuple[str, ...]] = ()
    """The fields that name code as `MODULE:NAME`. Reports tell runs apart by that code."""
    uses_tensorflow: ClassVar[bool] = True
    """Whether the agent needs TensorFlow. False spares a daily model's callers that import."""
    acts_with_tensorflow: ClassVar[bool] = True
    """False spares them that too, if the agent needs it only on a device that `trains`."""
    plugged: ClassVar[Mapping[str, Loadable]] = {}
    """The plugins' components that these settings name, by kind."""
    replaceable: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """By kind of component, the fields that rlfw leaves to a plugin's component of that kind."""

    def demand(self, env: EnvSpec) -> Demand:
        """Declares what the agent needs from a buffer. Raises `UsageError` if `env` is unfit."""
        return Demand(schedule=None)

    def explores_until(self) -> int:
        """Returns the step at which exploration stops falling. Health checks wait for it."""
        return 0

    def idle_fields(self, env: EnvTraits) -> dict[str, str]:
        """Maps each setting that has no effect to the reason, such as "on vectors"."""
        return {}
