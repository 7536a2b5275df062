"""Turns what happens in a run into rows of metrics, and hands them to the trackers."""

import statistics
import time
from collections import defaultdict
from collections.abc import Sequence

from rlfw.core.extensions import Estimating
from rlfw.core.objectives import DR_REWARD
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Episode, Regret
from rlfw.debug.health.vitals import Vitals
from rlfw.tracking.tracker import Row, Tracker
from rlfw.training.loop import Loop, Tick


class Recorder:
    def __init__(self, loop: Loop, trackers: Sequence[Tracker], log_every: int) -> None:
        self._loop = loop
        self._trackers = trackers
        self._log_every = log_every
        self._started = time.perf_counter()
        self._learning: defaultdict[str, list[float]] = defaultdict(list)
        self._day_regret = Regret()
        self._vitals = Vitals(loop)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    def tick(self, tick: Tick) -> None:
        loop, step = self._loop, tick.step
        day: Row = {}
        if step.regret and loop.regret:
            self._day_regret += step.regret
            if step.day_ended:
                day = {
                    "train/day_normalized_regret": self._day_regret.normalized,
                    "train/normalized_regret": loop.regret.normalized,
                }
                self._day_regret = Regret()
        if step.day_ended and isinstance(loop.env, Estimating):
            day = {DR_REWARD.metric: loop.env.estimates()[DR_REWARD.key]}
        for episode in step.episodes:
            self._log({"train/return": episode.score, "train/length": episode.length, **day})

        for learned in tick.learned:
            for name, value in learned.metrics.items():
                self._learning[name].append(float(value))
        self._vitals.see(tick)
        if loop.steps % self._log_every < len(step.action):
            self.flush()
        for tracker in self._trackers:
            tracker.advance(loop.steps)

    def flush(self) -> None:
        """Logs the vitals, and each learning metric's mean, since the last such row."""
        means = {f"learn/{name}": statistics.fmean(v) for name, v in self._learning.items()}
        updates = {"learn/updates": self._loop.updates} if means else {}
        self._learning.clear()
        if row := updates | means | self._vitals.take():
            self._log(row)

    def evaluation(self, episodes: Sequence[Episode]) -> float:
        """Logs each episode, and then their mean return, which it gives back."""
        for episode in episodes:
            self._log({"eval/return": episode.score, "eval/length": episode.length})
        mean = statistics.fmean(episode.score for episode in episodes)
        self._log({"eval/mean_return": mean, "eval/episodes": len(episodes)})
        return mean

    def get_state(self) -> State:
        return {
            "seconds": self.seconds,
            "learning": {name: list(values) for name, values in self._learning.items()},
            "day_regret": [self._day_regret.agent, self._day_regret.uniform],
            **prefixed("vitals", self._vitals.get_state()),
        }

    def set_state(self, state: State) -> None:
        self._started = time.perf_counter() - state["seconds"]
        self._learning = defaultdict(list, state["learning"])
        self._day_regret = Regret(*state["day_regret"])
        self._vitals.set_state(section("vitals", state))

    def _log(self, values: Row) -> None:
        row = {"step": self._loop.steps, "seconds": round(self.seconds, 3), **values}
        for tracker in self._trackers:
            tracker.log(row)
