"""A probe: a condition, checked on the rows that pass some places, and an action."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rlfw.core.specs import ArraySpec
from rlfw.core.types import Array
from rlfw.debug.probes.actions import Debugger, Dumper, Match, Printer, Say, raise_error
from rlfw.debug.probes.condition import Condition, Rows
from rlfw.debug.probes.parsing import Parsed

Fields = Mapping[str, ArraySpec | None]

_COUNT = ArraySpec((), "int64")


@dataclass(frozen=True, kw_only=True)
class Request:
    """What the user asks of a probe: where, when and what to do."""

    places: tuple[str, ...]
    when: Parsed
    do: str
    folder: Path
    """Where dumps go."""
    say: Say


def condition_over(fields: Fields, when: Parsed, *, sized: bool = True) -> Condition:
    """Returns `when` as a condition on `fields`, `step` and any `size`, or raises `UsageError`."""
    counts = dict.fromkeys(["step", "size"] if sized else ["step"], _COUNT)
    return Condition(when, {**fields, **{k: v for k, v in counts.items() if k not in fields}})


class Probe:
    """Checks a condition on rows, and acts on the matches.

    It never changes the rows. Any thread may call it, and they take turns.
    """

    def __init__(self, request: Request, fields: Fields, buffer: object, *, sized: bool) -> None:
        self.places, self._buffer = request.places, buffer
        self._condition = condition_over(fields, request.when, sized=sized)
        actions: dict[str, Callable[[Match], None]] = {
            "print": Printer(request.say),
            "dump": Dumper(request.say, request.folder),
            "break": Debugger(request.say, request.folder),
            "raise": raise_error,
        }
        self._act = actions[request.do]
        self._lock, self._acting = threading.RLock(), False
        self._seen: Counter[str] = Counter()
        self._matched: Counter[str] = Counter()

    def check(
        self, place: str, rows: Rows, size: int | None, step: Array | int | None = None
    ) -> None:
        """Checks rows that pass `place`. Without a `step`, they are counted from 1 there."""
        count = len(next(iter(rows.values())))
        with self._lock:
            # A debugger's own calls on the buffer must not stop it again.
            if place not in self.places or not count or self._acting:
                return
            if step is None:
                step = self._seen[place] + 1 + np.arange(count)
            steps = np.broadcast_to(step, count)
            counts = {"step": steps, "size": np.broadcast_to(size or 0, count)}
            found = np.flatnonzero(self._condition({**counts, **rows}, count))
            self._seen[place] += count
            self._matched[place] += len(found)
            if not len(found):
                return
            match = Match(
                place=place,
                condition=self._condition.text,
                rows={name: column[found] for name, column in rows.items()},
                count=len(found),
                step=int(steps[found[0]]),
                size=size,
                buffer=self._buffer,
            )
            self._acting = True
            try:
                self._act(match)
            finally:
                self._acting = False

    def totals(self) -> str:
        counts = (f"{self._matched[at]:,} of {self._seen[at]:,} rows at {at}" for at in self.places)
        return f"The probe matched {', '.join(counts)}."
