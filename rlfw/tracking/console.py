"""Shows progress: a bar on a terminal, and plain lines anywhere else."""

import os
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, TextIO

from tqdm import tqdm

from rlfw.tracking.tracker import Row

_RECENT_EPISODES = 20
_SECONDS_PER_LINE = 10.0
_SECONDS_PER_FRAME = 0.5
_SPEED_SECONDS = 20.0


def say(line: str, stream: TextIO) -> None:
    """Prints a line above any bar. A closed terminal or pipe is ignored, so the run can go on."""
    try:
        tqdm.write(line, file=stream)
        stream.flush()
    except OSError:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def progress_bar(layout: str, total: float, done: float) -> "tqdm[NoReturn]":
    """Opens a bar on stdout, below any others. Closing it erases it."""
    return tqdm(
        total=total,
        initial=done,
        file=sys.stdout,
        bar_format=layout,
        dynamic_ncols=True,
        leave=False,
    )


class Console:
    """A tracker that shows the step, the recent return, the speed and the time left."""

    def __init__(
        self, total_steps: int, first_step: int = 0, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._total = total_steps
        self._clock = clock
        self._returns: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._regret: float | None = None
        self._step = first_step
        self._shown: deque[tuple[float, int]] = deque([(clock(), first_step)])
        self._bar = None
        if sys.stdout.isatty():
            layout = "{percentage:3.0f}%|{bar}| {desc}"
            self._bar = progress_bar(layout, total_steps, min(first_step, total_steps))

    def log(self, row: Row) -> None:
        if (score := row.get("train/return")) is not None:
            self._returns.append(score)
        self._regret = row.get("train/normalized_regret", self._regret)

    def advance(self, step: int) -> None:
        self._step = step
        pause = _SECONDS_PER_LINE if self._bar is None else _SECONDS_PER_FRAME
        if self._clock() - self._shown[-1][0] >= pause or step >= self._total:
            self._show()

    def close(self) -> None:
        if self._bar is not None:
            # The run's last lines say how it ended, so the bar need not stay.
            self._bar.close()

    def _show(self) -> None:
        parts = [f"step {self._step:,}/{self._total:,}"]
        if self._returns:
            parts.append(f"return {statistics.fmean(self._returns):,.1f}")
        if self._regret is not None:
            parts.append(f"regret {self._regret:.1f}")
        if speed := self._recent_speed():
            left = tqdm.format_interval(max(0, self._total - self._step) / speed)
            parts += [f"{speed:,.0f} steps/s", f"{left} left"]
        if self._bar is None:
            say("  ".join(parts), sys.stdout)
        else:
            self._bar.n = min(self._step, self._total)
            self._bar.set_description_str("  ".join(parts))

    def _recent_speed(self) -> float:
        """Returns recent steps per second. Steps before learning starts are far quicker."""
        now = self._clock()
        while len(self._shown) > 1 and now - self._shown[0][0] > _SPEED_SECONDS:
            self._shown.popleft()
        then, step = self._shown[0]
        self._shown.append((now, self._step))
        return (self._step - step) / (now - then) if now > then else 0.0
