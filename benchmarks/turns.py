"""Times several processes in short alternating turns, so that all meet the same machine.

A shared machine's speed can halve within a minute, which would swamp a comparison of whole runs.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

_TURN_SECONDS = float(os.environ.get("TURN_SECONDS", 1))
_MARK = "turn "


class Player:
    """The timed process's side. The clock starts at the first step that is `warm_up` or later."""

    def __init__(self, warm_up: int, total: int) -> None:
        self._warm_up, self._total = warm_up, total
        self._start: tuple[int, float] | None = None

    def advance(self, step: int) -> None:
        if self._start is None:
            if step >= self._warm_up:
                self._hand_over(step, 0, 0.0)
            return
        first, started = self._start
        seconds = time.perf_counter() - started
        if step > first and (seconds >= _TURN_SECONDS or step >= self._total):
            self._hand_over(step, step - first, seconds)

    def _hand_over(self, step: int, steps: int, seconds: float) -> None:
        print(_MARK + json.dumps([steps, seconds, step >= self._total]), flush=True)
        if not sys.stdin.readline():
            sys.exit(0)
        self._start = step, time.perf_counter()


@dataclass(frozen=True)
class Side:
    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Timing:
    steps: int = 0
    seconds: float = 0.0
    done: bool = False
    resident_bytes: int = 0
    """After its last turn."""

    @property
    def rate(self) -> float:
        return self.steps / self.seconds


def race(sides: Mapping[str, Side]) -> dict[str, Timing]:
    """Whoever has made the fewest steps goes next, so that all finish together."""
    timings = {name: Timing() for name in sides}
    with ExitStack() as stack:
        processes = {}
        for name, side in sides.items():
            processes[name] = stack.enter_context(
                subprocess.Popen(
                    side.command,
                    env=os.environ | dict(side.environment),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    bufsize=1,
                )
            )
            _await_turn(processes[name], timings[name])
        while playing := [name for name, timing in timings.items() if not timing.done]:
            name = min(playing, key=lambda name: timings[name].steps)
            print(file=processes[name].stdin)
            _await_turn(processes[name], timings[name])
    return timings


def resident_bytes(pid: int) -> int:
    """Without psutil, which the peers' environment lacks."""
    pages = Path(f"/proc/{pid}/statm").read_text().split()[1]
    return int(pages) * os.sysconf("SC_PAGE_SIZE")


def _await_turn(process: "subprocess.Popen[str]", timing: Timing) -> None:
    for line in process.stdout or ():
        if line.startswith(_MARK):
            steps, seconds, timing.done = json.loads(line.removeprefix(_MARK))
            timing.steps += steps
            timing.seconds += seconds
            timing.resident_bytes = resident_bytes(process.pid)
            return
    raise RuntimeError(f"{process.args!r} ended with status {process.wait()} before its turn.")
