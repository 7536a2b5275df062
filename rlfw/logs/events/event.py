"""One logged decision, as the reader of each format yields it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from rlfw.logs.events.features import Features
from rlfw.logs.groups import Group
from rlfw.logs.settings import LogFormat


class Event(NamedTuple):
    line: int
    action: str
    reward: float
    propensity: float | None
    context: Features
    arms: dict[str, Features] | None
    """The arms on offer by normalised label, or None if the log does not list them."""
    id: str | None = None
    time: str | None = None
    group: int = Group.OTHER_SYSTEM.value
    page: str = ""
    position: str = ""
    depth: int = 0
    """The slot's number in its page, from 1."""
    slot_propensity: float | None = None


@dataclass
class Reading:
    """How one file is read, and what its reader found besides the events."""

    form: LogFormat
    until: int | None = None
    """A time in microseconds up to which all rewards have come, if the user says so."""
    format: str = ""
    left_out: Counter[str] = field(default_factory=Counter)
    """Counts the events that are not to be learned, by the end of the phrase "events that ..."."""
    pending: int = 0
    """How many decisions still wait for rewards."""
    late_rewards: int = 0
    cut: bool = False
    """Whether the file ends in half a line."""

    def reward_of(self, cost: float) -> float:
        """Returns a cost in the model's terms: with a minus sign, unless the model lowers costs."""
        return 0.0 - self.form.sign * cost
