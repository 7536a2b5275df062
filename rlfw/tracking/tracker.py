"""What a destination for metrics must offer."""

from collections.abc import Callable, Mapping
from typing import Protocol

Row = Mapping[str, float | None]
"""Named numbers, always with `step` and `seconds`."""


class Tracker(Protocol):
    def log(self, row: Row) -> None: ...

    def advance(self, step: int) -> None:
        """Called after every pass through the loop, so it must be quick."""

    def close(self) -> None: ...


TrackerMakers = Mapping[str, Callable[[], Tracker]]
"""By the name that a warning gives to one that fails."""
