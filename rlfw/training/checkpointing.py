"""Decides when a run is saved, and what of it."""

import logging
import math
import time

import numpy as np

from rlfw.core.errors import TrainingError
from rlfw.core.run_settings import CheckpointSettings
from rlfw.core.state import State
from rlfw.debug.inspection.recording import record
from rlfw.storage.checkpoint import DamageError
from rlfw.storage.shelf import Shelf
from rlfw.training.loop import Loop

_log = logging.getLogger(__name__)


class Checkpointer:
    def __init__(self, settings: CheckpointSettings, shelf: Shelf, loop: Loop) -> None:
        self._settings, self._shelf, self._loop = settings, shelf, loop
        self._last_step, self._last_time = loop.steps, time.monotonic()
        self.saved_step = loop.steps if shelf.folders() else None
        self.seconds = 0.0
        # The best policy's own record counts, since it may be newer than the run's checkpoint.
        self.best_step: int | None = None
        self.best_return: float | None = None
        try:
            if best := shelf.newest("best", buffer=False):
                self.best_step, self.best_return = best.step, best.best_return
        except DamageError as error:
            _log.warning(f"The best policy so far is lost. {error}")

    def is_due(self) -> bool:
        settings, step = self._settings, self._loop.steps
        if settings.every and step // settings.every > self._last_step // settings.every:
            return True
        waited = time.monotonic() - self._last_time
        return step > self._last_step and 0 < settings.minutes * 60 <= waited

    def save(self, progress: State, *, final: bool = False) -> None:
        """`progress` is what the run needs to go on, besides its loop."""
        loop, settings = self._loop, self._settings
        dropping = final and settings.buffer == "until_finished"
        buffer = None if dropping or settings.buffer == "never" else loop.buffer.iter_state()
        self._last_step, self._last_time = loop.steps, time.monotonic()
        self._check_weights()
        # Older checkpoints would hold on to the buffer's files.
        keep = 1 if dropping else settings.keep
        state = loop.get_state()
        state |= record(loop, state, buffer=buffer is not None)
        self._shelf.add("step", loop.steps, state | progress, buffer, keep)
        self.saved_step = loop.steps
        self.seconds += time.monotonic() - self._last_time
        _log.debug(f"Saved the checkpoint of step {loop.steps:,}.")

    def offer_best(self, mean_return: float) -> None:
        """Keeps the present policy unless an earlier one was evaluated higher."""
        if mean_return >= (-math.inf if self.best_return is None else self.best_return):
            started = time.monotonic()
            self._check_weights()
            state = self._loop.get_state() | {"eval_return": mean_return}
            self._shelf.add("best", self._loop.steps, state, None, keep=1)
            self.best_step, self.best_return = self._loop.steps, mean_return
            self.seconds += time.monotonic() - started

    def _check_weights(self) -> None:
        """The loss shows a broken update only one update later."""
        for name, array in self._loop.agent.weights().items():
            if not np.isfinite(array).all():
                raise TrainingError(
                    f"The weights {name} are not finite at step {self._loop.steps:,}. Lower "
                    "agent.learning_rate."
                )
