"""What an inspection finds. The fields' names are those of `rlfw inspect --json`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from rlfw.core.types import Array


@dataclass(frozen=True, kw_only=True)
class Spread:
    """Over finite values only."""

    mean: float
    deviation: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class ActionUse:
    action: int
    name: str
    count: int
    mean_reward: float | None


@dataclass(frozen=True, kw_only=True)
class Statistics:
    observations: Spread | None
    """Over all their numbers. None for pictures."""
    rewards: Spread | None
    positive_rewards: int
    negative_rewards: int
    actions: Sequence[ActionUse]


@dataclass(frozen=True, kw_only=True)
class Episodes:
    terminated: int
    truncated: int
    """Transitions that are so marked. With `n_step`, so many lead to each episode's end."""
    n_step: int
    logged: int
    """The episodes of `metrics.jsonl` that ended in the steps which the buffer holds."""
    returns: Spread | None
    lengths: Spread | None


@dataclass(frozen=True, kw_only=True)
class Age:
    """In steps before the checkpoint; for a daily model's memory, in days before its latest."""

    unit: Literal["step", "day"]
    newest: int
    mean: float
    oldest: int


@dataclass(frozen=True, kw_only=True)
class Check:
    code: str
    rule: str
    faults: int = 0
    first: str | None = None
    """Where it first fails, and how."""
    position: int | None = None


@dataclass(frozen=True)
class Remark:
    code: str
    message: str


@dataclass(frozen=True, kw_only=True)
class Sample:
    position: int
    """In a buffer, 0 is the oldest."""
    action: int
    action_name: str
    values: Mapping[str, float | bool]
    """Its reward, and its other single numbers."""
    vectors: Mapping[str, Array]
    pictures: Mapping[str, Array | None]
    """Frame stacks, `[stack, height, width]` or with `[channels]`. None if one cannot be read."""
    scores: Mapping[int, float]
    """By action: Q-values, or a bandit's predicted rewards. Empty if none were recorded."""


@dataclass(frozen=True, kw_only=True)
class Holding:
    """A buffer, or a bandit's memory."""

    size: int
    capacity: int | None
    bytes: Mapping[str, int]
    """Of `records` and any `frames` in memory, and on the `disk` if that is known."""
    counts: Mapping[str, int] = field(default_factory=dict)
    age: Age | None
    statistics: Statistics
    episodes: Episodes | None = None
    checks: Sequence[Check]
    remarks: Sequence[Remark]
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
    buffer: Holding | None = None
    memory: Holding | None
    remarks: Sequence[Remark] = ()

    @property
    def holdings(self) -> dict[str, Holding]:
        both = {"buffer": self.buffer, "memory": self.memory}
        return {kind: holding for kind, holding in both.items() if holding}

    @property
    def broken(self) -> list[tuple[str, Check]]:
        holdings = self.holdings.items()
        return [(kind, check) for kind, one in holdings for check in one.checks if check.faults]
