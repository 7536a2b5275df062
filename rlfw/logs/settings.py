"""What the columns of a team's logs, reward files and arms files mean."""

import dataclasses
import re
from dataclasses import dataclass
from typing import ClassVar, Literal

from rlfw.core.errors import UsageError
from rlfw.core.settings import Settings, setting
from rlfw.tables.settings import FeatureSettings, ReadSettings, TimeSettings, as_name

MOST_ARMS = 10_000
"""The most arms that may be live at once."""
LARGEST_REWARD = 1e30
ROLES = ("action", "reward", "propensity", "time", "id", "available", "position")
WRITTEN = ("action", "propensity", "model_version")
"""The columns that `act` adds to the contexts."""
HOLDOUT, SLOT, PAGE, SLOT_PROPENSITY = "holdout", "slot", "slate_id", "slot_propensity"
"""The columns that it adds for a holdout, and for pages."""
MOST_SLOTS = 50

_READING = ("separator", "decimal", "encoding", "header")
_COST = re.compile("costs?|loss")
_MAYBE_A_COST = re.compile(
    r"(?<![a-z])(costs?|loss(es)?|latency|delay|wait|errors?|fail(ed|ures?)|penalty|regret|"
    r"churn(ed)?|bounced?|unsubscribed?|complaints?|refund(s|ed)?|cancell?ed)(?![a-z])"
)


def check_arms(count: int, where: str) -> None:
    if count > MOST_ARMS:
        raise UsageError(
            f"{where} has over {MOST_ARMS:,} arms, which is the limit. Check columns.action, "
            "or narrow the candidates down before the bandit."
        )


def _take_as_names(settings: Settings, *keys: str) -> None:
    for key in keys:
        given = getattr(settings, key)
        names = [*map(as_name, given)] if isinstance(given, list | tuple) else as_name(given)
        object.__setattr__(settings, key, names)


@dataclass(frozen=True, kw_only=True)
class ColumnSettings(FeatureSettings, TimeSettings, ReadSettings):
    prefix: ClassVar[str] = "columns."
    adjustable = (
        *_READING,
        *ROLES,
        *("dates", "list_separator", "unit", "page", "ignore", "position_bias"),
    )

    action: str = setting("action", "The column of the arm that was taken.")
    reward: str = setting("reward", "The column of the reward.")
    goal: Literal["auto", "maximize", "minimize"] = setting(
        "auto", "Whether to maximise the reward (auto: minimise if it is named cost)."
    )
    propensity: str | None = setting("propensity", "The column of the action's probability.")
    time: str | None = setting(None, "The column of the decision's time (null: a day is a file).")
    id: str | None = setting(None, "The column that names each decision.")
    available: str | None = setting(None, "The column that lists the arms a row could have had.")
    position: str | None = setting(None, "The column of the slot in which the arm was shown.")
    page: str | None = setting(
        None, "The column that the rows of one page have in common (null: slate_id, if there)."
    )
    position_bias: Literal["remove", "keep"] = setting(
        "remove", "Whether the slot's effect is taken out of the rewards that the agent learns."
    )
    unit: str | None = setting(
        "auto", "The column whose rows are not independent (auto: a user's or session's id)."
    )
    features: tuple[str, ...] | None = setting(
        None, "The columns to learn from (null: the rest that are known before a decision)."
    )
    spare_categories: int | None = setting(
        None,
        "Slots in each column for later categories (null: 8 to 64, and more as they fill).",
        low=0,
        high=10_000,
    )

    def __post_init__(self) -> None:
        _take_as_names(self, *ROLES, "unit", "page", "features")
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class RewardSettings(ReadSettings):
    prefix: ClassVar[str] = "rewards."
    adjustable = (*_READING, "window_hours", "default", "repeats", "id", "value", "time")

    window_hours: float | None = setting(
        None, "How long a decision waits for its reward (null: it is in the log).", low=0, high=1e5
    )
    default: float = setting(
        0.0, "The reward when none came in time.", low=-LARGEST_REWARD, high=LARGEST_REWARD
    )
    repeats: Literal["max", "sum", "first"] = setting(
        "max", "What several rewards for one row count as."
    )
    id: str | None = setting(None, "A reward file's column of ids (null: as in the log).")
    value: str | None = setting(
        None, "A reward file's column of rewards (null: as in the log, or else 1)."
    )
    time: str | None = setting(
        None, "A reward file's column of times (null: as in the log, if there)."
    )

    def __post_init__(self) -> None:
        _take_as_names(self, "id", "value", "time")
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class ArmSettings(FeatureSettings, ReadSettings):
    prefix: ClassVar[str] = "arms."
    adjustable = (*_READING, "label", "time", "idle_days")

    label: str | None = setting(
        None, "An arms file's column of labels (null: as columns.action, or action, arm or id)."
    )
    time: str | None = setting(
        None, "An arms file's column of dates, if it lists several days' arms."
    )
    idle_days: int = setting(
        30, "Days for which an arm that no file lists stays live after its last row.", low=1
    )

    def __post_init__(self) -> None:
        _take_as_names(self, "label", "time")
        super().__post_init__()


@dataclass(frozen=True)
class LogFormat:
    """The `columns`, `rewards` and `arms` settings, which together say how to read logs."""

    columns: ColumnSettings = dataclasses.field(default_factory=ColumnSettings)
    rewards: RewardSettings = dataclasses.field(default_factory=RewardSettings)
    arms: ArmSettings = dataclasses.field(default_factory=ArmSettings)

    def __post_init__(self) -> None:
        if self.rewards.window_hours is not None and self.columns.id is None:
            raise UsageError(
                "With rewards.window_hours, a reward finds its decision by id. "
                "Name that column: columns.id=NAME."
            )
        if self.columns.goal == "auto":
            goal = _goal((self.rewards.value or self.columns.reward).casefold())
            object.__setattr__(self, "columns", dataclasses.replace(self.columns, goal=goal))

    @property
    def sign(self) -> int:
        """The factor that turns the logged outcome into a reward: -1 for a cost, otherwise 1."""
        return -1 if self.columns.goal == "minimize" else 1


def _goal(name: str) -> Literal["maximize", "minimize"]:
    if _COST.fullmatch(name):
        return "minimize"
    if _MAYBE_A_COST.search(name):
        raise UsageError(
            f"Is more of column {name} better, or less? "
            "Set columns.goal=maximize or columns.goal=minimize."
        )
    return "maximize"


SECTIONS: dict[str, type[Settings]] = {
    "columns": ColumnSettings,
    "rewards": RewardSettings,
    "arms": ArmSettings,
}
