"""The log that `rlfw daily serve` writes, and how its rewards are joined with its decisions.

It is DSJSON, in a file for each hour. A decision's rewards and activation are lines of their own
in the decision's file, so each file can be read alone.
"""

import dataclasses
import datetime
import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from rlfw.logs.events.event import Reading
from rlfw.logs.groups import Group
from rlfw.logs.settings import LARGEST_REWARD, RewardSettings

SEGMENT = re.compile(r"decisions-\d{4}-\d\d-\d\dT\d\d\.jsonl")
RULE = "_rewards"
"""The key of a decision's `RewardRule`."""
HELD_OUT = "_holdout"
"""The key that says whether a decision's unit was held out, if it could have been."""
INDEX_FOLDER = ".index"
_WRITING_SECONDS = 1.0
"""Allowed for a reward that has got its time, and is not in the file yet."""
_NEARLY_ALL = 0.9
_UNSET = RewardSettings()


def segment_name(now: datetime.datetime) -> str:
    return f"decisions-{now:%Y-%m-%dT%H}.jsonl"


def segments(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*.jsonl") if SEGMENT.fullmatch(file.name))


def lock_file(folder: Path) -> Path:
    return folder / INDEX_FOLDER / "lock"


def index_file(folder: Path) -> Path:
    """The service's index is named after its lock's inode, so a copy of the folder has none."""
    return folder / INDEX_FOLDER / f"{lock_file(folder).stat().st_ino}.sqlite"


def group_of(record: Mapping[str, Any]) -> Group:
    groups = {None: Group.MODEL, False: Group.TREATED, True: Group.HELD_OUT}
    return groups[record.get(HELD_OUT)] if RULE in record else Group.OTHER_SYSTEM


def slot_ids(decision: Mapping[str, Any]) -> list[str | None]:
    """A decision without slots has one, with no id."""
    return [slot["_id"] for slot in decision["c"].get("_slots", ())] or [None]


@dataclass(frozen=True)
class RewardRule:
    """How a decision gets its reward. The defaults are Personalizer's."""

    window_hours: float = 1 / 6
    default: float = 0.0
    repeats: str = "first"

    def under(self, settings: RewardSettings) -> Self:
        """Returns the rule with the `rewards.*` that a model has set. A window of 0 is no rule."""
        own = {name: getattr(settings, name) for name in vars(self)}
        changed = {name: one for name, one in own.items() if one and one != getattr(_UNSET, name)}
        return dataclasses.replace(self, **changed)


class _Reward(NamedTuple):
    value: float
    request: str | None
    """The id that the client gave its request, which a retry repeats."""


class Join:
    """Takes a file's lines, and then gives the reward of each decision that is settled."""

    def __init__(self, path: Path, reading: Reading) -> None:
        self._reading, self._clock = reading, _complete_until(path)
        if reading.form.rewards.window_hours == 0:
            self._clock = math.inf
        elif reading.until is not None:
            self._clock = max(self._clock, reading.until / 1e6)
        self._decisions: dict[str, tuple[float | None, RewardRule, list[str | None]]] = {}
        """Each decision's time, which is None if it is deferred, its rule, and its slots."""
        self._rules: dict[tuple[Any, ...], RewardRule] = {}
        self._activations: dict[str, float] = {}
        self._rewards: defaultdict[tuple[str, str | None], dict[_Reward, float]] = defaultdict(dict)
        """Each slot's distinct rewards in order, with the times at which they first came."""

    def add(self, record: Mapping[str, Any]) -> None:
        if RULE in record:
            if (key := tuple(record[RULE].items())) not in self._rules:
                self._rules[key] = RewardRule(**record[RULE]).under(self._reading.form.rewards)
            start = None if record.get("DeferredAction") else _seconds(record)
            decision = start, self._rules[key], slot_ids(record)
            self._decisions.setdefault(record["EventId"], decision)
        elif "c" in record or "Timestamp" not in record:
            return
        elif record.get("ActionTaken"):
            self._activations.setdefault(record["EventId"], _seconds(record))
        elif "RewardValue" in record:
            reward = _Reward(float(record["RewardValue"]), record.get("RequestId"))
            self._rewards[record["EventId"], record.get("SlotId")].setdefault(
                reward, _seconds(record)
            )

    def rewards(self) -> dict[str, list[float]]:
        """Returns the reward of each slot. A decision is settled once its window has closed.

        Learning rewarded decisions sooner than the others would inflate the rewards. But where
        the client rewards nearly every decision, and the first reward counts, there is no need to
        wait.
        """
        settled, early, still_open = {}, {}, 0
        for event_id, (start, rule, slots) in self._decisions.items():
            given = [self._rewards.pop((event_id, slot), {}) for slot in slots]
            if (start := start or self._activations.get(event_id)) is None:
                self._reading.left_out["are deferred, and not activated"] += 1
                continue
            end = start + 3600 * rule.window_hours
            timely = [[one.value for one, came in slot.items() if came <= end] for slot in given]
            self._reading.late_rewards += sum(map(len, given)) - sum(map(len, timely))
            if end <= self._clock:
                settled[event_id] = [_merged(values, rule) for values in timely]
                continue
            still_open += 1
            if all(timely) and rule.repeats == "first":
                early[event_id] = [values[0] for values in timely]
        early = early if len(early) >= _NEARLY_ALL * still_open else {}
        self._reading.pending = still_open - len(early)
        if unknown := len(self._rewards):
            self._reading.left_out["have a reward, and no decision in this file"] += unknown
        return settled | early


def _merged(values: list[float], rule: RewardRule) -> float:
    if not values:
        return rule.default
    total = max(-LARGEST_REWARD, min(LARGEST_REWARD, sum(values)))
    return {"first": values[0], "max": max(values), "sum": total}[rule.repeats]


def _seconds(record: Mapping[str, Any]) -> float:
    return datetime.datetime.fromisoformat(record["Timestamp"]).timestamp()


def _complete_until(path: Path) -> float:
    """Returns the time up to which a file has all its rewards.

    That is now in the service's own folder. A copy lacks what came after its files' last change.
    """
    folder = path.resolve().parent
    if lock_file(folder).exists() and index_file(folder).exists():
        return time.time() - _WRITING_SECONDS
    return max(file.stat().st_mtime for file in (path, *segments(folder)[-1:])) - _WRITING_SECONDS
