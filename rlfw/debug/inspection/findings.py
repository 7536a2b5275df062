"""The inspector's data types: `RunInfo` goes in, and an `Inspection` comes out.

The field names of `Inspection` and its parts are the keys of `rlfw inspect --json`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from rlfw.core.state import State, section
from rlfw.core.types import Array
from rlfw.debug.inspection.recording import PREFIX


@dataclass(frozen=True, kw_only=True)
class RunInfo:
    """What is known of the run or the daily model whose rows are inspected."""

    config: Mapping[str, Any]
    observation_shape: Sequence[int] = ()
    named_shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The shapes of an observation that is named arrays, each by `/NAME`."""
    num_actions: int | None = None
    """The number of actions. None if unknown, if arms come and go, or if an action is a vector."""
    action_names: Sequence[str] = ()
    num_envs: int = 1
    sequential: bool = False
    n_step: int = 1
    discount: float = 1.0
    drains: bool = True
    recorded: State = field(default_factory=dict)

    @classmethod
    def of(cls, config: Mapping[str, Any], state: State) -> Self:
        """Reads what `recording` put in a checkpoint's `state`. A best policy has none of it."""
        recorded = section(PREFIX, state)
        names, facts = recorded.get("action_names", ()), recorded.get("facts", {})
        return cls(config=config, action_names=names, recorded=recorded, **facts)

    def setting(self, key: str) -> Any:
        """The value of a dotted key, or None if these parts have no such setting."""
        value: Any = self.config
        for name in key.split("."):
            value = value.get(name) if isinstance(value, Mapping) else None
        return value

    def action_name(self, action: int) -> str:
        return self.action_names[action] if 0 <= action < len(self.action_names) else str(action)

    def scores(self, kind: str) -> dict[int, Array]:
        """The agent's recorded scores for rows of the `buffer` or the `memory`, by position."""
        positions, scores = (self.recorded.get(f"{kind}/{n}", ()) for n in ("positions", "scores"))
        return dict(zip(positions, scores, strict=True))


@dataclass(frozen=True, kw_only=True)
class Spread:
    """The mean, standard deviation and range of the finite values of a column."""

    mean: float
    deviation: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class ActionCount:
    action: int
    name: str
    count: int
    mean_reward: float | None


@dataclass(frozen=True, kw_only=True)
class Statistics:
    observations: Spread | None
    """The spread of all numbers in all observations, or None for pictures."""
    rewards: Spread | None
    positive_rewards: int
    negative_rewards: int
    actions: Sequence[ActionCount]
    action_entries: Spread | None = None
    """Where an action is a vector, the spread of all its numbers, in place of the counts."""


@dataclass(frozen=True, kw_only=True)
class Episodes:
    terminated: int
    truncated: int
    """The counts of transitions with each flag. Up to `n_step` lead to each episode's end."""
    n_step: int
    logged: int
    """The episodes of `metrics.jsonl` that ended in the steps which the buffer holds."""
    returns: Spread | None
    lengths: Spread | None


@dataclass(frozen=True, kw_only=True)
class Age:
    """The rows' age: in steps before the checkpoint, or in days before a daily model's latest."""

    unit: Literal["step", "day"]
    newest: int
    mean: float
    oldest: int


@dataclass(frozen=True, kw_only=True)
class Check:
    """The result of testing one invariant."""

    code: str
    rule: str
    faults: int = 0
    first: str | None = None
    """Where and how the invariant first fails."""
    position: int | None = None


@dataclass(frozen=True)
class Note:
    """Something suspicious that breaks no invariant. The JSON lists notes under `remarks`."""

    code: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One stored row, as it is shown."""

    position: int
    """The row's index. In a buffer, 0 is the oldest."""
    action: int | list[float]
    action_name: str
    values: Mapping[str, float | bool]
    """The reward and the other scalar fields."""
    vectors: Mapping[str, Array]
    pictures: Mapping[str, Array | None]
    """Frame stacks, `[stack, height, width]` or with `[channels]`. None if one cannot be read."""
    scores: Mapping[int, float]
    """Q-values, or a bandit's predicted rewards, by action. Empty if none were recorded."""


@dataclass(frozen=True, kw_only=True)
class BufferSummary:
    """What was found in a buffer, or in a bandit's memory."""

    size: int
    capacity: int | None
    bytes: Mapping[str, int]
    """The size of the `records` and any `frames` in memory, and on the `disk` if that is known."""
    counts: Mapping[str, int] = field(default_factory=dict)
    age: Age | None
    statistics: Statistics
    episodes: Episodes | None = None
    checks: Sequence[Check]
    remarks: Sequence[Note]
    samples: Sequence[Sample]


@dataclass(frozen=True, kw_only=True)
class Inspection:
    source: str
    """The checkpoint's folder, or the daily model's."""
    step: int | None = None
    version: int | None = None
    status: str | None = None
    parts: Mapping[str, str]
    """The names of the env, the buffer and the agent."""
    sequential: bool
    buffer: BufferSummary | None = None
    memory: BufferSummary | None
    remarks: Sequence[Note] = ()

    @property
    def summaries(self) -> dict[str, BufferSummary]:
        both = {"buffer": self.buffer, "memory": self.memory}
        return {kind: summary for kind, summary in both.items() if summary}

    @property
    def broken(self) -> list[tuple[str, Check]]:
        summaries = self.summaries.items()
        return [(kind, check) for kind, one in summaries for check in one.checks if check.faults]
