"""Calls a user's functions as a run goes: `rlfw.run(..., callbacks=[...])`."""

import logging
from collections.abc import Callable, Mapping, Sequence
from typing import SupportsFloat

from rlfw.core.errors import UsageError
from rlfw.core.objectives import ALL_OBJECTIVES
from rlfw.core.observers import Observer, Tick
from rlfw.training.metrics import MetricsLogger
from rlfw.training.trainer import Trainer

_RESERVED = ("step", "seconds", *(objective.metric for objective in ALL_OBJECTIVES))

_log = logging.getLogger(__name__)


class Progress:
    """What a callback is given: where the run stands, and ways to log and to stop."""

    def __init__(self, _trainer: Trainer, _metrics: MetricsLogger, _last_step: int) -> None:
        self._trainer, self._metrics, self._last_step = _trainer, _metrics, _last_step
        self._stopping = False

    @property
    def step(self) -> int:
        """Agent steps so far, summed over envs."""
        return self._trainer.steps

    @property
    def total_steps(self) -> int:
        """The value of `run.steps`."""
        return self._last_step

    @property
    def updates(self) -> int:
        """The agent's updates so far."""
        return self._trainer.updates

    @property
    def seconds(self) -> float:
        """The run's time so far, over all its resumes."""
        return self._metrics.seconds

    @property
    def metrics(self) -> dict[str, float | None]:
        """The latest value of each metric that has been logged, such as `eval/mean_return`."""
        return self._metrics.latest()

    @property
    def new_metrics(self) -> dict[str, float | None]:
        """Those of `metrics` that were logged at this step."""
        return self._metrics.latest(since=self.step)

    def log(self, metrics: Mapping[str, SupportsFloat]) -> None:
        """Logs numbers by name, to `metrics.jsonl` and to every dashboard."""
        if not isinstance(metrics, Mapping):
            raise UsageError('progress.log takes a mapping, such as {"my/metric": 0.5}.')
        self._metrics.log({name: _number(name, value) for name, value in metrics.items()})

    def stop(self) -> None:
        """Ends the run here, as finished: with a last evaluation and a checkpoint."""
        self._stopping = True


Callback = Callable[[Progress], object]


def _number(name: object, value: SupportsFloat) -> float:
    if not isinstance(name, str) or not name or name in _RESERVED:
        raise UsageError(f'progress.log cannot take the name {name!r}. Use one like "my/metric".')
    try:
        return float(value)
    except (TypeError, ValueError):
        raise UsageError(f"progress.log needs one number for {name}, not {value!r}.") from None


class Callbacks(Observer):
    """Calls each callback once at each step that the run reaches, after any evaluation there.

    A checkpoint precedes the calls of its step, so a resume begins with them.
    """

    def __init__(
        self,
        callbacks: Sequence[Callback],
        trainer: Trainer,
        metrics: MetricsLogger,
        last_step: int,
    ) -> None:
        self._callbacks, self._progress = callbacks, Progress(trainer, metrics, last_step)
        self._called_at: int | None = None

    def on_start(self) -> None:
        self._call_unless_last()

    def on_tick(self, tick: Tick) -> None:
        self._call_unless_last()

    def on_finish(self) -> None:
        if self._called_at != self._progress.step:
            self._call()

    def _call_unless_last(self) -> None:
        if self._progress.step < self._progress.total_steps:  # The last evaluation is to come.
            self._call()
            if self._progress._stopping:
                _log.info(f"A callback stops the run at step {self._progress.step:,}.")
                self.stops_for = "callback"

    def _call(self) -> None:
        self._called_at = self._progress.step
        for callback in self._callbacks:
            callback(self._progress)
