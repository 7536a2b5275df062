"""The three kinds of part, and the settings that each kind must have."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from rlfw.core.objectives import EVAL_RETURN, Objective
from rlfw.core.settings import Settings, setting
from rlfw.core.specs import Demand, EnvSpec
from rlfw.core.state import State
from rlfw.core.types import Array, Batch, Decision, Learned, Observation, Step, Transitions

if TYPE_CHECKING:
    import tensorflow as tf

Policy = Callable[[Observation], Decision]


class Stateful(Protocol):
    """Can give and take all that it needs to go on exactly."""

    def get_state(self) -> State:
        """A snapshot, which later calls on this object do not change."""

    def set_state(self, state: State) -> None:
        """Goes on from a snapshot of an object with the same settings."""


class Env(Stateful, Protocol):
    """Made as `Env(settings, seed)`. It starts each new episode by itself.

    If its saved episodes cannot go on, `set_state` starts new ones and raises `NotRestoredError`.
    """

    spec: EnvSpec

    def observe(self) -> Observation:
        """What to act on next. Later calls do not change the arrays."""

    def step(self, decision: Decision) -> Step:
        """Takes an action per row. If not sequential, it also takes actions for the first rows."""

    def spawn(self, seed: int) -> Env:
        """A separate env of the same task that plays one episode at a time, for evaluation."""

    def close(self) -> None: ...


class Buffer(Stateful, Protocol):
    """Made as `Buffer(settings, env_spec, demand, seed)`. When full, it drops the oldest."""

    capacity: int
    dropped: int
    """How many transitions were pushed out by newer ones."""
    sample_removes: bool
    """Whether `sample` gives each transition only once."""

    def __len__(self) -> int: ...

    def add(self, transitions: Transitions) -> None: ...

    def sample(self, batch_size: int) -> Batch: ...

    def drain(self) -> Batch:
        """Everything once, oldest first, leaving the buffer empty."""

    def clear(self) -> None: ...

    def cut_episodes(self) -> None:
        """The next transitions will not follow from the last ones."""

    def as_dataset(self, batch_size: int) -> tf.data.Dataset:
        """Calls to `sample`, as dictionaries of tensors, until the buffer is empty."""

    def iter_state(self) -> Iterator[tuple[str, Any]]:
        """The entries of `get_state`, made one by one so that saving them takes little memory.

        A large array that has not changed since the last checkpoint is not written again.
        """

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Each look-up in `state` may read an array from a disk."""


class Agent(Stateful, Protocol):
    """Made as `Agent(settings, env_spec, seed, device)`."""

    def act(self, observation: Observation, step: int) -> Decision:
        """Chooses, and explores, after `step` steps of training."""

    def learn(self, batch: Batch, steps: Array) -> Learned:
        """Learns from `len(steps)` minibatches laid end to end, each due at its step.

        A drained buffer comes as one.
        """

    def policy(self, seed: int) -> Policy:
        """The policy to evaluate. Using it leaves the agent's state as it is."""

    def weights(self) -> Mapping[str, Array]:
        """All that decides the policy."""


def lacks(part: object, protocol: type) -> list[str]:
    """The members of `protocol` that `part` has not, or has only by extending the protocol."""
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
    """The fields, if it has them, that name its data. Reports tell runs apart by that content."""
    kind: ClassVar[Literal["control", "atari", "bandit", "logs"]] = "control"
    """It picks the agent, the run's length and the tunings."""
    ends: ClassVar[bool] = False
    """Whether its data has an end."""
    objective: ClassVar[Objective] = EVAL_RETURN
    """What a search in this env optimises."""

    def steps_in_data(self) -> int | None:
        """If it `ends`, its `EnvSpec.length`; None as long as it has no data to be made from."""
        return None


@dataclass(frozen=True, kw_only=True)
class BufferSettings(Settings):
    prefix: ClassVar[str] = "buffer."

    capacity: int = setting(100_000, "Transitions kept, over all envs.", low=1)

    def bytes_when_full(self, env: Env, demand: Demand) -> int:
        """0 if it is not known. It leaves `env` as it is."""
        return 0

    def ways_to_shrink(self, env: EnvSpec) -> str:
        return "Lower it."


@dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings):
    prefix: ClassVar[str] = "agent."
    evaluation: ClassVar[tuple[str, ...]] = ()
    """The fields that belong beside a score, because they set how the policy plays."""
    uses_tensorflow: ClassVar[bool] = True
    """False spares a daily model's callers its import."""
    plugged: ClassVar[Mapping[str, Loadable]] = {}
    """The plugins' components that its fields name, by kind."""
    replaceable: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """By kind of component, the fields that rlfw leaves to a plugin's component of that kind."""

    def demand(self, env: EnvSpec) -> Demand:
        """What the agent needs from its buffer. Raises `UsageError` if it cannot act in `env`."""
        return Demand(schedule=None)

    def explores_until(self) -> int:
        """The step at which its exploration stops falling. Its policy is judged only after that."""
        return 0

    def idle_fields(self, *, frames: bool) -> dict[str, str]:
        """Those that are switched off, each with the end of the sentence "It has no effect ..."."""
        return {}
