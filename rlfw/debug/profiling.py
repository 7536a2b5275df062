"""Records a TensorFlow Profiler trace of some steps, and switches graphs off for a debugger."""

import contextlib
import logging
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlfw.machine.devices import import_tensorflow
from rlfw.tracking.tracker import Row
from rlfw.training.loop import Loop

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    config = import_tensorflow().config
    before = config.functions_run_eagerly()
    config.run_functions_eagerly(True)
    try:
        yield
    finally:
        config.run_functions_eagerly(before)


class Profiler:
    """A tracker. Its trace has each tick that starts within `steps`, and names its phases."""

    def __init__(self, steps: Sequence[int], loop: Loop, folder: Path) -> None:
        self._first, self._last = steps
        self._loop, self._folder = loop, folder
        self._profiler = import_tensorflow().profiler.experimental
        self._started_at: int | None = None
        self._is_due = loop.steps < self._last
        self.advance(loop.steps)

    def log(self, row: Row) -> None:
        """Only steps matter."""

    def advance(self, step: int) -> None:
        if self._is_due and step >= self._first:
            self._profiler.start(str(self._folder))
            self._loop.phases.annotate = lambda name: self._profiler.Trace(f"rlfw/{name}")
            self._is_due, self._started_at = False, step
        elif step >= self._last:
            self.close()

    def close(self) -> None:
        if self._is_due:
            _log.warning(f"The run ended before step {self._first:,}, so nothing was profiled.")
        if self._started_at is not None:
            started_at, self._started_at = self._started_at, None
            self._loop.phases.annotate = contextlib.nullcontext
            self._profiler.stop()
            _log.info(
                f"Profiled steps {started_at:,} to {self._loop.steps:,}. To see the trace: "
                f"pip install xprof; xprof --logdir {shlex.quote(str(self._folder))}"
            )
