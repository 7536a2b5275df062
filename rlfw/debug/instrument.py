"""Attaches the tools that `debug.*` asks for to a run: probes, health checks and the profiler."""

import contextlib
import logging
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlfw.core.observers import Observer, RunView, Tick
from rlfw.core.protocols import AgentSettings, Buffer
from rlfw.core.specs import Demand, EnvSpec
from rlfw.debug.health.monitor import HealthMonitor
from rlfw.debug.inspection.recording import InspectionRecorder
from rlfw.debug.probes.attach import RunProbe
from rlfw.debug.probes.buffers import check_places, fields_of
from rlfw.debug.probes.probe import condition_over
from rlfw.debug.settings import DebugSettings
from rlfw.machine.devices import import_tensorflow
from rlfw.storage.run_folder import RunFolder

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DebugTools:
    """The `Instrument` of the section `debug`."""

    settings: DebugSettings
    agent: AgentSettings

    def check_specs(self, env: EnvSpec, demand: Demand) -> None:
        condition_over(fields_of(env, demand), self.settings.condition)

    def check_buffer(self, buffer: Buffer) -> None:
        check_places(self.settings.places, buffer)

    def context(self) -> contextlib.AbstractContextManager[object]:
        return eagerly() if self.settings.eager else contextlib.nullcontext()

    def observers(self, run: RunView, folder: Path) -> list[Observer]:
        settings, places = self.settings, RunFolder(folder)
        observers = [
            HealthMonitor(run, self.agent, enabled=settings.health),
            InspectionRecorder(run),
        ]
        if settings.profile:
            observers.append(Profiler(settings.profile, run, places.profile_folder))
        if settings.places:
            observers.append(RunProbe(settings, run, places.probes_folder))
        elif settings.when or settings.do:
            _log.info("No probe is set, because of debug.at=[].")
        return observers


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Runs every `tf.function` as plain Python, for a debugger."""
    config = import_tensorflow().config
    before = config.functions_run_eagerly()
    config.run_functions_eagerly(True)
    try:
        yield
    finally:
        config.run_functions_eagerly(before)


class Profiler(Observer):
    """Records a TensorFlow Profiler trace of the ticks that start within `steps`."""

    def __init__(self, steps: Sequence[int], run: RunView, folder: Path) -> None:
        self._first, self._last = steps
        self._run, self._folder = run, folder
        self._profiler = import_tensorflow().profiler.experimental
        self._started_at: int | None = None
        self._is_due = run.steps < self._last

    def on_start(self) -> None:
        if self._is_due and self._run.steps >= self._first:
            self._is_due = False
            with _warning_on_failure():
                self._profiler.start(str(self._folder))
                self._started_at = self._run.steps
                self._run.timer.annotate = lambda phase: self._profiler.Trace(f"rlfw/{phase}")

    def on_tick(self, tick: Tick) -> None:
        if self._is_due:
            self.on_start()
        elif self._run.steps >= self._last:
            self.close()

    def close(self) -> None:
        if self._is_due:
            _log.warning(f"The run ended before step {self._first:,}, so nothing was profiled.")
        if self._started_at is None:
            return
        started_at, self._started_at = self._started_at, None
        self._run.timer.annotate = contextlib.nullcontext
        with _warning_on_failure():
            self._profiler.stop()
            _log.info(
                f"Profiled steps {started_at:,} to {self._run.steps:,}. To see the trace: "
                f"pip install xprof; xprof --logdir {shlex.quote(str(self._folder))}"
            )


@contextlib.contextmanager
def _warning_on_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        _log.warning(f"The profiler failed, and the run goes on without it. {cause}")
