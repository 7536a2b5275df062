"""The protocol of a destination for metrics, and wrappers that shield a run from one."""

import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Protocol

Row = Mapping[str, float | None]
"""A row of metrics: named numbers, always with `step` and `seconds`."""


class Tracker(Protocol):
    def log(self, row: Row) -> None: ...

    def advance(self, step: int) -> None:
        """Reports the current step. It is called on every pass of the loop, so it must be quick."""

    def close(self) -> None: ...


TrackerMakers = Mapping[str, Callable[[], Tracker]]
"""Functions that make trackers, by the name that a warning gives to one that fails."""


_CUMULATIVE = (
    *("step", "seconds", "learn/updates", "buffer/evictions"),
    *("train/normalized_regret", "train/dr_reward"),
)

_log = logging.getLogger(__name__)


class Guarded:
    """Wraps a tracker so that its first exception logs a warning and switches it off."""

    def __init__(self, name: str, make: Callable[[], Tracker]) -> None:
        self._name = name
        self._tracker: Tracker | None = None
        try:
            self._tracker = make()
        except Exception as error:
            self._warn(error)

    def log(self, row: Row) -> None:
        self._call("log", row)

    def advance(self, step: int) -> None:
        self._call("advance", step)

    def close(self) -> None:
        self._call("close")

    def _call(self, method: str, *arguments: object) -> None:
        try:
            if self._tracker:
                getattr(self._tracker, method)(*arguments)
        except Exception as error:
            self._warn(error)
            with contextlib.suppress(Exception):
                if self._tracker and method != "close":
                    self._tracker.close()
            self._tracker = None

    def _warn(self, error: Exception) -> None:
        _log.debug(f"{self._name} failed.", exc_info=True)
        cause = f"{type(error).__name__}: {error}"
        _log.warning(f"{self._name} failed, and the run goes on without it. {cause}")


class Thinned:
    """Wraps a tracker, and averages consecutive rows with the same keys within `stretch` steps.

    Some envs end thousands of episodes a second, and a dashboard takes 0.5 ms for each.
    """

    def __init__(self, tracker: Tracker, stretch: int) -> None:
        self._tracker, self._window = tracker, stretch
        self._pending: list[Row] = []
        self._window_end = 0

    def log(self, row: Row) -> None:
        step = int(row["step"] or 0)
        if self._pending and (step > self._window_end or row.keys() != self._pending[0].keys()):
            self._flush()
        self._pending.append(row)
        self._window_end = step + -step % self._window

    def advance(self, step: int) -> None:
        if self._pending and step >= self._window_end:
            self._flush()
        self._tracker.advance(step)

    def close(self) -> None:
        with contextlib.closing(self._tracker):
            if self._pending:
                self._flush()

    def _flush(self) -> None:
        rows, self._pending = self._pending, []
        point = dict(rows[-1])
        if len(rows) > 1:
            for name in point.keys() - _CUMULATIVE:
                values = [value for row in rows if (value := row[name]) is not None]
                point[name] = sum(values) / len(values) if values else None
        self._tracker.log(point)
