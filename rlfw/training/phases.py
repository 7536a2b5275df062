"""Times the phases of the loop, and names them for a profiler."""

import contextlib
import time
from collections.abc import Callable, Iterator

PHASES = ("act", "env", "add", "sample", "learn")
WHOLE = "tick"


class Phases:
    """`with phases("env"):` adds to `seconds["env"]`. Each phase is on one thread at a time."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys((*PHASES, WHOLE), 0.0)
        self.annotate: Callable[[str], contextlib.AbstractContextManager[object]]
        self.annotate = contextlib.nullcontext

    @contextlib.contextmanager
    def __call__(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        with self.annotate(name):
            yield
        self.seconds[name] += time.perf_counter() - started

    def take_shares(self) -> dict[str, float]:
        """Of the loop's time since the last call. Learning overlaps the env, so they may pass 1."""
        seconds, self.seconds = self.seconds, dict.fromkeys(self.seconds, 0.0)
        return {name: seconds[name] / seconds[WHOLE] for name in PHASES if seconds[WHOLE]}
