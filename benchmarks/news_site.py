"""The `news` simulator as a site that talks to `rlfw daily` through files alone."""

import csv
import datetime
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from rlfw.core.types import Decision, Regret
from rlfw.envs.bandit.news import News
from rlfw.envs.bandit.settings import NewsSettings

SETTINGS = (
    *("columns.action=article", "columns.time=shown_at", "columns.id=request"),
    *("columns.available=unread", "rewards.window_hours=6", "rewards.time=clicked_at"),
)
_START = datetime.datetime(2026, 1, 1)


class Site:
    """A click comes up to five hours late, and goes into the file of the day on which it does."""

    def __init__(self, folder: Path, day_size: int, seed: int) -> None:
        self._folder, self._day_size = folder, day_size
        self._env = News(NewsSettings(day_size=day_size, num_envs=day_size), seed)
        self._rng = np.random.default_rng(seed)
        self._clicks: list[tuple[datetime.datetime, str]] = []
        self.regrets: list[Regret] = []

    def file(self, kind: str, day: int) -> str:
        (self._folder / kind).mkdir(parents=True, exist_ok=True)
        return str(self._folder / kind / f"{day}.csv")

    def publish(self, day: int) -> None:
        """Writes the day's arms and contexts."""
        observation = self._env.observe()
        assert observation.arms is not None
        assert observation.arms.features is not None
        labels = np.char.add("story-", observation.arms.ids.astype(str))
        arms = ([label, *row] for label, row in zip(labels, observation.arms.features, strict=True))
        _write(self.file("arms", day), ["article", *(f"topic_{n}" for n in range(8))], arms)
        rows = (
            [f"{day}-{row}", self._time(day, row), "|".join(labels[unread]), *reader]
            for row, (unread, reader) in enumerate(
                zip(observation.arms.available, observation.values, strict=True)
            )
        )
        header = ["request", "shown_at", "unread", *(f"taste_{n}" for n in range(8))]
        _write(self.file("contexts", day), header, rows)

    def _time(self, day: int, row: int) -> datetime.datetime:
        return _START + datetime.timedelta(day + row / self._day_size)

    def show(self, day: int) -> None:
        """Shows the day's decisions to the readers, and writes the day's clicks."""
        with Path(self.file("logs", day)).open(newline="") as stream:
            actions = [int(row["action"].removeprefix("story-")) for row in csv.DictReader(stream)]
        step = self._env.step(Decision(np.array(actions)))
        self.regrets.append(step.regret or Regret())
        for row in np.flatnonzero(step.reward).tolist():
            delay = datetime.timedelta(hours=5 * self._rng.random())
            self._clicks.append((self._time(day, row) + delay, f"{day}-{row}"))
        today = [click for click in self._clicks if (click[0] - _START).days == day]
        _write(self.file("clicks", day), ["clicked_at", "request"], sorted(today))

    def run(self, daily: Callable[..., object], model: str, days: int, *settings: str) -> None:
        """`daily` takes the arguments of `rlfw daily`."""
        for day in range(days):
            self.publish(day)
            contexts, log = self.file("contexts", day), self.file("logs", day)
            arms = ("--arms", self.file("arms", day))
            if not day:
                daily("init", model, contexts, *arms, *SETTINGS, *settings)
            daily("act", model, contexts, f"seed={day}", *arms, "-o", log)
            self.show(day)
            daily("train", model, log, *arms, "--rewards", self.file("clicks", day))

    def train_at_once(self, daily: Callable[..., object], model: str, *settings: str) -> None:
        first = (self.file("contexts", 0), "--arms", self.file("arms", 0))
        daily("init", model, *first, *SETTINGS, *settings)
        logs, arms, clicks = (str(self._folder / kind) for kind in ("logs", "arms", "clicks"))
        daily("train", model, logs, "--arms", arms, "--rewards", clicks)


def _write(file: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with Path(file).open("w", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
