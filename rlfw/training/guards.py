"""Observers that end a run which cannot go on, or has been told to stop."""

import logging
import math

from rlfw.core.errors import TrainingError, UsageError
from rlfw.core.observers import Observer, Tick
from rlfw.core.types import first_not_finite
from rlfw.training.signals import Poll
from rlfw.training.trainer import Trainer

_log = logging.getLogger(__name__)


class EnvGuard(Observer):
    """Refuses an observation or a reward that is not finite."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def on_tick(self, tick: Tick) -> None:
        for name, values in (
            ("observation", tick.observation.values),
            ("next_observation", tick.step.next_observation),
            ("reward", tick.step.reward),
        ):
            if entry := first_not_finite(name, values):
                raise UsageError(
                    f"At step {self._trainer.steps:,}, the env gave {entry}, which is not a finite "
                    "number. The first index is the row."
                )


class LearningGuard(Observer):
    """Fails on a loss that is not finite, and warns at the end of any updates that were missed."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer

    def on_tick(self, tick: Tick) -> None:
        for learned in tick.learned:
            if not math.isfinite(loss := learned.metrics.get("loss", 0.0)):
                step = self._trainer.steps
                raise TrainingError(
                    f"The loss is {loss} at step {step:,}. Lower agent.learning_rate."
                )

    def on_finish(self) -> None:
        if warning := self._trainer.schedule.missed_updates():
            _log.warning(warning)


class SignalGuard(Observer):
    """Raises `Interrupted` between two ticks, where the run can be saved, once a signal came."""

    def __init__(self, poll: Poll) -> None:
        self._poll = poll

    def on_start(self) -> None:
        self._poll()

    def on_tick(self, tick: Tick) -> None:
        self._poll()
