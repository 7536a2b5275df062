"""What a model keeps of each day that it has learned, and its running totals over baselines."""

import copy
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from rlfw.core.state import State, prefixed, section
from rlfw.core.statistics import Estimate
from rlfw.core.types import Array
from rlfw.logs.batches import TrainingBatch
from rlfw.logs.evaluator import Step
from rlfw.logs.groups import Group
from rlfw.ope.estimators import score_interval
from rlfw.ope.evaluation import Evaluation
from rlfw.ope.sequential import HoldoutSums, running_lift
from rlfw.ope.sums import Moments, PairedSums

BASELINES = {
    "holdout": "the holdout",
    "uniform": "uniform",
    "best_arm": "the best arm",
    "log": "the logging policy",
}
UNKNOWN_POLICY = "unknown"
_MOST_ARMS = 20
_ROWS_TO_TELL, _NEARLY_ALL = 10, 0.9


@dataclass(frozen=True)
class Total:
    """The lift over one baseline on all rows so far, with an interval that holds at any look."""

    rows: int
    lift: Estimate
    """Per row."""
    baseline: float | None
    """The baseline's reward per row."""
    verdict: str
    rows_needed: int | None
    warnings: list[dict[str, str]]

    @classmethod
    def of(cls, found: Evaluation, rows: int) -> Self:
        """`found` may rest on a sample of the `rows`."""
        needed = found.rows_needed and int(float(f"{found.rows_needed * rows / found.rows:.2g}"))
        baseline, warnings = found.against_dr, found.to_json()["warnings"]
        lift = found.lift or Estimate(0.0)
        return cls(
            rows, lift, baseline.value if baseline else None, found.verdict, needed, warnings
        )

    @property
    def gain(self) -> Estimate:
        value, low, high = self.lift
        return Estimate(value * self.rows, low and low * self.rows, high and high * self.rows)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"lift": self.lift._asdict(), "gain": self.gain._asdict()}


@dataclass
class DayRecord:
    """The sums of one day, which any later rows of that day add to."""

    name: str
    rows: int = 0
    mean: float = 0.0
    squares: float = 0.0
    """The rewards' squared distances from their mean, with what shared units add."""
    arms: dict[str, int] = field(default_factory=dict)
    """The rows of the commonest arms."""
    explored: list[float] = field(default_factory=lambda: [0.0, 0.0])
    """The model's probability of other arms than its favourite, summed, and the number of rows."""
    totals: dict[str, Total] = field(default_factory=dict)
    """As they stood at the end of this day."""

    @property
    def reward(self) -> Estimate:
        moments = Moments(self.rows, self.mean, self.squares, 0)
        return (score_interval(moments, self.rows - 1) if self.squares else None) or Estimate(
            self.mean
        )

    @property
    def exploration(self) -> float | None:
        return self.explored[0] / self.explored[1] if self.explored[1] else None

    def add(self, reward: Array, unit: Array) -> None:
        gaps, named = reward - reward.mean(), unit != 0
        by_unit = np.bincount(np.unique(unit[named], return_inverse=True)[1], gaps[named])
        squares = max(gaps @ gaps, by_unit @ by_unit + gaps[~named] @ gaps[~named])
        shift, share = reward.mean() - self.mean, len(reward) / (self.rows + len(reward))
        self.squares += float(squares + shift**2 * self.rows * share)
        self.mean, self.rows = self.mean + float(shift * share), self.rows + len(reward)


class TrackRecord:
    """Until the model's own decisions come, the totals are what it would have earned.

    They then start again, as what those decisions have earned.
    """

    def __init__(self) -> None:
        self.days: dict[int, DayRecord] = {}
        self.live = False
        self.arm_sums: dict[str, list[float]] = {}
        """What `BestArmPolicy` knows of earlier rows."""
        self.insights: dict[str, Any] = {}
        self.problems: list[str] = []
        """What was amiss in the last call that learned rows."""
        self.holdout, self.holdout_policy = HoldoutSums(), "uniform"
        self._pairs: defaultdict[str, PairedSums] = defaultdict(PairedSums)
        self._rows = 0

    def add_rows(self, batch: TrainingBatch, holdout_policy: str) -> bool:
        """Takes a batch before it is evaluated. Returns whether it has rows of a holdout's test."""
        day = self.days.setdefault(batch.day, DayRecord(batch.name))
        day.arms = dict((Counter(day.arms) + batch.counts["action"]).most_common(_MOST_ARMS))
        names = ["reward", "unit", "group", "propensity", "depth"]
        parts = [[one[name].to_numpy() for name in names] for one in batch.record_batches()]
        reward, unit, group, propensity, depth = map(np.concatenate, zip(*parts, strict=True))
        day.add(reward, unit)
        if not self.live and (group != Group.OTHER_SYSTEM).any():
            self.live, self._rows = True, 0
            self._pairs.clear()
            for earlier in self.days.values():
                earlier.totals = {}
        self._rows += int(np.sum(self._counts(group, propensity)))
        if (tested := group >= Group.TREATED).any():
            on_top = propensity[(group == Group.HELD_OUT) & (depth <= 1)]
            holdout_policy = self._as_logged(holdout_policy, on_top)
            if holdout_policy != self.holdout_policy:
                self.holdout, self.holdout_policy = HoldoutSums(), holdout_policy
            self.holdout.add(
                day.name, group[tested] == Group.HELD_OUT, unit[tested], reward[tested]
            )
        return bool(tested.any())

    def _as_logged(self, saved: str, propensity: Array) -> str:
        """Checks the saved policy against the held-out rows, as `act` may have had another."""
        if len(propensity) < _ROWS_TO_TELL:
            fits = self.holdout_policy != UNKNOWN_POLICY
        elif saved == "uniform":
            fits = bool(np.mean(propensity == 1) < _NEARLY_ALL)
        else:
            fits = bool(np.any(propensity == 1))
        return saved if fits else UNKNOWN_POLICY

    def _counts(self, group: Array, propensity: Array) -> Array:
        """Marks the rows that the totals are of."""
        own = (group == Group.MODEL) | (group == Group.TREATED) if self.live else True
        counts: Array = own & ~np.isnan(propensity)
        return counts

    def add_terms(
        self, step: Step, logged: Mapping[str, Array], own: Array, baselines: Mapping[str, Array]
    ) -> None:
        """Takes the arguments of `PairedSums.add`, for the model and for each baseline."""
        if (rows := self._counts(step.records["group"].to_numpy(), logged["propensity"])).any():
            logged = {name: values[rows] for name, values in logged.items()}
            logger = np.array([logged["propensity"], logged["predicted"]])
            others = {name: terms[:, rows] for name, terms in baselines.items()}
            for name, terms in (others | ({} if self.live else {"log": logger})).items():
                self._pairs[name].add(logged, logger if self.live else own[:, rows], terms)

    def take_stock(self, sign: int) -> None:
        """Notes the totals for the latest day."""
        held, totals = self.holdout.result(sign), {}
        if held:
            totals["holdout"] = Total.of(held, held.rows)
        for name, sums in self._pairs.items():
            totals[name] = Total.of(running_lift(sums, BASELINES[name], sign), self._rows)
        self.days[max(self.days)].totals = totals

    def get_state(self) -> State:
        state = {name: getattr(self, name) for name in _PLAIN} | {"pairs": list(self._pairs)}
        state["days"] = {str(day): dataclasses.asdict(one) for day, one in self.days.items()}
        for name, sums in self._pairs.items():
            state |= prefixed(f"pairs/{name}/first", sums.first.get_state())
            state |= prefixed(f"pairs/{name}/second", sums.second.get_state())
        return state | {"rows": self._rows} | prefixed("holdout", self.holdout.get_state())

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Takes a state whose arrays are loaded. An empty one gives an empty record."""
        record = cls()
        if not state:
            return record
        vars(record).update(copy.deepcopy({name: state[name] for name in _PLAIN}))
        record.days = days_of(state)
        record._rows, record.holdout = (
            state["rows"],
            HoldoutSums.from_state(section("holdout", state)),
        )
        for name in state["pairs"]:
            record._pairs[name].first.set_state(section(f"pairs/{name}/first", state))
            record._pairs[name].second.set_state(section(f"pairs/{name}/second", state))
        return record


_PLAIN = ("live", "arm_sums", "insights", "problems", "holdout_policy")


def days_of(state: State) -> dict[int, DayRecord]:
    """Reads the days of a `TrackRecord`'s state, which needs none of its arrays."""
    days = {}
    for day, saved in state.get("days", {}).items():
        totals = saved["totals"].items()
        own = {name: Total(**one | {"lift": Estimate(*one["lift"])}) for name, one in totals}
        days[int(day)] = DayRecord(**saved | {"totals": own})
    return days
