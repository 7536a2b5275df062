"""Decides when a run is saved, and what of it."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from rlfw.core.errors import TrainingError
from rlfw.core.observers import Observer, Tick
from rlfw.core.run_settings import CheckpointSettings
from rlfw.core.state import State
from rlfw.storage.checkpoint import DamageError
from rlfw.storage.checkpoint_store import CheckpointStore
from rlfw.training.trainer import Trainer

_log = logging.getLogger(__name__)


class Checkpointer(Observer):
    """Saves the run by steps and by time, and keeps its best-evaluated policy."""

    def __init__(
        self,
        settings: CheckpointSettings,
        store: CheckpointStore,
        trainer: Trainer,
        last_step: int,
        other_state: Callable[[], State] = dict,
        on_save: Callable[[], object] = lambda: None,
    ) -> None:
        """`other_state` gives what the run needs to go on, besides its trainer."""
        self._settings, self._store, self._trainer = settings, store, trainer
        self._last_step, self._other_state, self._on_save = last_step, other_state, on_save
        self._due_from_step, self._due_from_time = trainer.steps, time.monotonic()
        self.saved_step = trainer.steps if store.folders() else None
        self._seconds = 0.0
        # The best policy's own record counts, since it may be newer than the run's checkpoint.
        self._best_step: int | None = None
        self._best_return: float | None = None
        try:
            if best := store.newest("best", buffer=False):
                self._best_step, self._best_return = best.step, best.best_return
        except DamageError as error:
            _log.warning(f"The best policy so far is lost. {error}")

    def on_tick(self, tick: Tick) -> None:
        if self._trainer.steps < self._last_step:  # The final checkpoint follows the evaluation.
            self.save_if_due()

    def save_if_due(self) -> None:
        every, minutes, step = self._settings.every, self._settings.minutes, self._trainer.steps
        by_steps = every and step // every > self._due_from_step // every
        by_time = 0 < minutes * 60 <= time.monotonic() - self._due_from_time
        if step > self._due_from_step and (by_steps or by_time):
            self.save()

    def save(self, *, final: bool = False) -> None:
        trainer, settings = self._trainer, self._settings
        dropping = final and settings.buffer == "until_finished"
        buffer = None if dropping or settings.buffer == "never" else trainer.buffer_state()
        self._due_from_step, self._due_from_time = trainer.steps, time.monotonic()
        self._check_weights()
        # Older checkpoints would hold on to the buffer's files.
        keep = 1 if dropping else settings.keep
        state = self._other_state() | trainer.get_state()
        self._store.add("step", trainer.steps, state, buffer, keep)
        self.saved_step = trainer.steps
        self._seconds += time.monotonic() - self._due_from_time
        _log.debug(f"Saved the checkpoint of step {trainer.steps:,}.")
        self._on_save()

    def offer_best(self, mean_return: float) -> None:
        """Keeps the present policy unless an earlier one was evaluated higher."""
        if mean_return >= (-math.inf if self._best_return is None else self._best_return):
            started = time.monotonic()
            self._check_weights()
            state = self._trainer.get_state() | {"eval_return": mean_return}
            self._store.add("best", self._trainer.steps, state, None, keep=1)
            self._best_step, self._best_return = self._trainer.steps, mean_return
            self._seconds += time.monotonic() - started

    def _check_weights(self) -> None:
        """Refuses to save weights that are not finite, which the loss shows one update later."""
        for name, array in self._trainer.agent.weights().items():
            if not np.isfinite(array).all():
                raise TrainingError(
                    f"The weights {name} are not finite at step {self._trainer.steps:,}. Lower "
                    "agent.learning_rate."
                )

    def summary(self) -> dict[str, Any]:
        return {
            "best_eval_return": self._best_return,
            "best_step": self._best_step,
            "checkpoint_step": self.saved_step,
            "checkpoint_seconds": round(self._seconds, 3),
        }

    def get_state(self) -> State:
        return {"checkpoint_seconds": self._seconds}

    def set_state(self, state: State) -> None:
        self._seconds = state["checkpoint_seconds"]
