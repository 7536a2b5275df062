"""The protocol of a destination for metrics."""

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
