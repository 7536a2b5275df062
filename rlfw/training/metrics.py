"""Turns what happens in a run into rows of metrics, and hands them to the trackers.

Any number that an agent returns in `Learned.metrics` is logged as `learn/NAME`. A metric of the
run as a whole belongs in `Diagnostics`.
"""

import dataclasses
import math
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from rlfw.core.objectives import DR_REWARD
from rlfw.core.observers import Observer, Tick
from rlfw.core.specs import Discrete
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Episode, Regret, Values, map_arrays
from rlfw.tracking.tracker import Row, Tracker
from rlfw.training.trainer import Trainer

_EXAMINED_ROWS = 256


@runtime_checkable
class Examinable(Protocol):
    """An agent with metrics that are too costly to take at every update."""

    def examine(self, observation: Values) -> Mapping[str, float]:
        """Computes them on some rows that were just learned, and changes no state."""


@runtime_checkable
class Estimating(Protocol):
    """An env that knows no true rewards for the agent's actions, and estimates them."""

    def estimates(self) -> Mapping[str, Any]:
        """The estimates over all steps so far, as entries of the summary."""


class MetricsLogger(Observer):
    """Logs each episode as it ends, and the learning metrics once in each period."""

    state_prefix = "training/recorder"

    def __init__(self, trainer: Trainer, trackers: Sequence[Tracker], log_every: int) -> None:
        self._trainer, self._trackers, self._log_every = trainer, trackers, log_every
        self._started = time.perf_counter()
        self._learning: defaultdict[str, list[float]] = defaultdict(list)
        self._day_regret = Regret()
        self._diagnostics = Diagnostics(trainer)
        self._latest: dict[str, tuple[int, float | None]] = {}
        """Each metric's last value, with its step."""
        self._zero_if_missing: dict[str, float] = {}

    @property
    def seconds(self) -> float:
        """The run's time so far, over all its resumes."""
        return time.perf_counter() - self._started

    def log(self, values: Row) -> None:
        step = self._trainer.steps
        self._latest |= {name: (step, value) for name, value in values.items()}
        row = {"step": step, "seconds": round(self.seconds, 3), **values}
        for tracker in self._trackers:
            tracker.log(row)

    def latest(self, since: int = 0) -> dict[str, float | None]:
        """The last value of each metric that was logged at step `since` or later."""
        return {name: value for name, (step, value) in self._latest.items() if step >= since}

    def info_means(self, group: str, episodes: Sequence[Episode]) -> dict[str, float]:
        """Averages what the env reported in some episodes, as `GROUP/info/NAME` and `info_sum`."""
        return prefixed(group, info_means(episodes, self._zero_if_missing))

    def on_tick(self, tick: Tick) -> None:
        day = self._day_metrics(tick)
        for episode in tick.step.episodes:
            info = self.info_means("train", [episode])
            self.log({"train/return": episode.score, "train/length": episode.length, **day, **info})
        for learned in tick.learned:
            for name, value in learned.metrics.items():
                self._learning[name].append(float(value))
        self._diagnostics.add(tick)

        steps = self._trainer.steps
        if steps % self._log_every < len(tick.step.action):
            self._end_period()
        for tracker in self._trackers:
            tracker.advance(steps)

    def close(self) -> None:
        # This follows the last checkpoint, so a resume drops the row and finishes its period.
        self._end_period()

    def _day_metrics(self, tick: Tick) -> Row:
        """A bandit's metrics of the day that has just ended; empty at any other tick."""
        step, env, regret = tick.step, self._trainer.env, self._trainer.regret
        day: Row = {}
        if step.regret and regret:
            self._day_regret += step.regret
            if step.day_ended:
                day = {
                    "train/day_normalized_regret": self._day_regret.normalized,
                    "train/normalized_regret": regret.normalized,
                }
                self._day_regret = Regret()
        if step.day_ended and isinstance(env, Estimating):
            day = {DR_REWARD.metric: env.estimates()[DR_REWARD.key]}
        return day

    def _end_period(self) -> None:
        means = {f"learn/{name}": statistics.fmean(v) for name, v in self._learning.items()}
        updates = {"learn/updates": self._trainer.updates} if means else {}
        self._learning.clear()
        if row := updates | means | self._diagnostics.take():
            self.log(row)

    def summary(self) -> dict[str, Any]:
        env, regret = self._trainer.env, self._trainer.regret
        return {
            "seconds": round(self.seconds, 3),
            "metrics": sorted(self._latest),
            "zero_if_missing": sorted(self._zero_if_missing),
            **({"normalized_regret": regret.normalized} if regret else {}),
            **(env.estimates() if isinstance(env, Estimating) else {}),
        }

    def get_state(self) -> State:
        return {
            "seconds": self.seconds,
            "learning": {name: list(values) for name, values in self._learning.items()},
            "day_regret": [self._day_regret.agent, self._day_regret.uniform],
            "latest": {name: list(pair) for name, pair in self._latest.items()},
            "zero_if_missing": list(self._zero_if_missing),
            **prefixed("vitals", self._diagnostics.get_state()),
        }

    def set_state(self, state: State) -> None:
        self._started = time.perf_counter() - state["seconds"]
        self._learning = defaultdict(list, state["learning"])
        self._day_regret = Regret(*state["day_regret"])
        self._latest = {name: (step, value) for name, (step, value) in state["latest"].items()}
        self._zero_if_missing = dict.fromkeys(state["zero_if_missing"], 0.0)
        self._diagnostics.set_state(section("vitals", state))


def info_means(episodes: Sequence[Episode], zeros: dict[str, float]) -> dict[str, float]:
    """Averages each number over the episodes that have it, and each flag and sum over all.

    Many envs set `is_success` only when it is true. `zeros` collects the flags and sums so far.
    """
    rows = []
    for episode in episodes:
        last, sums = prefixed("info", {**episode.info}), prefixed("info_sum", {**episode.info_sums})
        zeros |= dict.fromkeys([*(k for k, v in last.items() if isinstance(v, bool)), *sums], 0.0)
        rows.append(last | sums)
    rows = [zeros | row for row in rows]
    names = sorted({name for row in rows for name in row})
    return {name: statistics.fmean(row[name] for row in rows if name in row) for name in names}


@dataclass
class _Period:
    size: int = 0
    q_sum: float = 0.0
    q_max: float | None = None
    age_sum: float = 0.0
    samples: int = 0
    examined: dict[str, float] | None = None
    actions: Counter[int] = field(default_factory=Counter)
    """How often each action was taken. Actions that are not discrete all count as 0."""


class Diagnostics:
    """Gathers the metrics of the buffer, the policy and the loop's time over each period."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._period = trainer, _Period()
        self._examinable = trainer.agent if isinstance(trainer.agent, Examinable) else None
        self._discrete = isinstance(trainer.env.spec.action, Discrete)

    def add(self, tick: Tick) -> None:
        period, buffer, action = self._period, self._trainer.buffer, tick.decision.action
        period.size = len(buffer)  # A resume may end the period without the buffer.
        period.actions.update(action.tolist() if self._discrete else [0] * len(action))
        if (q := tick.greedy()[1]) is not None:
            highest = float(q.max())
            period.q_sum += float(q.sum())
            period.q_max = highest if period.q_max is None else max(period.q_max, highest)
        if tick.batch is None:
            return
        if hasattr(buffer, "sample_age"):
            period.age_sum += buffer.sample_age
            period.samples += 1
        if self._examinable and period.examined is None:
            rows = map_arrays(lambda array: array[:_EXAMINED_ROWS], tick.batch.observation)
            period.examined = dict(self._examinable.examine(rows))

    def take(self) -> dict[str, float]:
        """Ends the period, and returns its metrics: none if it had no step."""
        period, self._period = self._period, _Period()
        if not (rows := period.actions.total()):
            return {}
        row: dict[str, float] = {f"learn/{k}": v for k, v in (period.examined or {}).items()}
        row["buffer/size"] = period.size
        if (dropped := self._trainer.dropped) is not None:
            row["buffer/evictions"] = dropped
        if period.samples:
            row["buffer/sample_age"] = period.age_sum / period.samples
        if period.q_max is not None:
            row |= {"policy/q_mean": period.q_sum / rows, "policy/q_max": period.q_max}
        if self._discrete:
            counts = period.actions.values()
            row["policy/action_entropy"] = math.fsum(n / rows * math.log(rows / n) for n in counts)
        shares = self._trainer.timer.take_shares()
        return row | {f"time/{phase}": round(share, 4) for phase, share in shares.items()}

    def get_state(self) -> State:
        actions = [list(pair) for pair in self._period.actions.items()]
        return vars(self._period) | {"actions": actions}

    def set_state(self, state: State) -> None:
        actions = Counter(dict(state["actions"]))
        self._period = dataclasses.replace(_Period(**state), actions=actions)
