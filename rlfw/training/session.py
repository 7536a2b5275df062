"""Runs an assembled loop to its end, with its metrics, evaluations and checkpoints."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from rlfw.config.schema import Config
from rlfw.core.errors import TrainingError, UsageError, counted
from rlfw.core.extensions import Estimating
from rlfw.core.specs import Sampling
from rlfw.core.state import State, prefixed, section, weights_sha256
from rlfw.core.types import first_not_finite
from rlfw.debug.health.monitor import Monitor
from rlfw.storage.shelf import Shelf
from rlfw.tracking.json_lines import JsonLines
from rlfw.tracking.tracker import Tracker
from rlfw.training.checkpointing import Checkpointer
from rlfw.training.evaluation import evaluate, evaluation_seed
from rlfw.training.loop import Loop, Tick
from rlfw.training.recorder import Recorder
from rlfw.training.signals import Aborted, Interrupted, Poll

_log = logging.getLogger(__name__)


class Training:
    """What is due follows from the state alone, so a resumed run takes up an evaluation too."""

    def __init__(
        self,
        config: Config,
        loop: Loop,
        shelf: Shelf,
        metrics: JsonLines,
        trackers: Sequence[Tracker],
        poll: Poll,
    ) -> None:
        """`poll` is called between steps, and may raise `Interrupted`."""
        self._config, self._loop, self._metrics, self._poll = config, loop, metrics, poll
        self._recorder = Recorder(loop, [metrics, *trackers], config.run.log_every)
        self._checkpointer = Checkpointer(config.checkpoint, shelf, loop)
        self._monitor = Monitor(loop, config.agent.settings, enabled=config.debug.health)
        self._evaluated_step = 0
        self._eval_return: float | None = None
        self._eval_seconds = 0.0
        self._record: State = {}
        self._on_save: Callable[[], object] = lambda: None

    def run(self, record: State, on_save: Callable[[], object]) -> None:
        """Each checkpoint also holds `record`."""
        self._record, self._on_save = record, on_save
        try:
            self._between_steps()
            for tick in self._loop.run(self._config.run.steps):
                self._check_finite(tick)
                self._recorder.tick(tick)
                self._check_loss(tick)
                self._monitor.see(tick)
                self._between_steps()
            self._monitor.finish()
            self._warn_of_missed_updates()
            if self._evaluated_step < self._loop.steps:
                self._evaluate()
            self._save(final=True)
        except Interrupted as signal:
            unsaved = self._checkpointer.saved_step != self._loop.steps
            if unsaved and not isinstance(signal, Aborted):
                _log.info(f"{signal}: saving a checkpoint. Ctrl-C quits at once, without it.")
                self._save()
            raise
        finally:
            # After the checkpoint, so that a resume drops this row and finishes its period.
            self._recorder.flush()

    def _between_steps(self) -> None:
        self._poll()
        step, every = self._loop.steps, self._config.eval.every
        if step >= self._config.run.steps:
            return
        if self._checkpointer.is_due():
            self._save()
        if every and step // every > self._evaluated_step // every:
            self._evaluate()

    def _save(self, *, final: bool = False) -> None:
        self._metrics.sync()
        self._checkpointer.save(prefixed("training", self.get_state()) | self._record, final=final)
        self._on_save()

    def _check_finite(self, tick: Tick) -> None:
        for name, values in (
            ("observation", tick.observation.values),
            ("next_observation", tick.step.next_observation),
            ("reward", tick.step.reward),
        ):
            if entry := first_not_finite(name, values):
                raise UsageError(
                    f"At step {self._loop.steps:,}, the env gave {entry}, which is not a finite "
                    "number. The first index is the row."
                )

    def _check_loss(self, tick: Tick) -> None:
        for learned in tick.learned:
            if not math.isfinite(loss := learned.metrics.get("loss", 0.0)):
                raise TrainingError(
                    f"The loss is {loss} at step {self._loop.steps:,}. Lower agent.learning_rate."
                )

    def _evaluate(self) -> None:
        loop, count = self._loop, self._config.eval.episodes
        if not count:
            return

        def poll() -> None:
            self._poll()
            if self._checkpointer.is_due():
                self._save()

        started = time.perf_counter()
        seed = evaluation_seed(self._config.seed, loop.steps)
        try:
            episodes = evaluate(loop.agent.policy(seed), loop.env, count, seed, poll)
        finally:
            self._eval_seconds += time.perf_counter() - started
        mean = self._recorder.evaluation(episodes)
        self._evaluated_step, self._eval_return = loop.steps, mean
        self._checkpointer.offer_best(mean)
        played = counted(count, "episode")
        shown = f"{mean:.3g}" if 0 < abs(mean) < 10 else f"{mean:,.1f}"
        _log.info(f"Evaluation at step {loop.steps:,}: mean return {shown} over {played}.")

    def _warn_of_missed_updates(self) -> None:
        loop, schedule = self._loop, self._loop.demand.schedule
        if loop.buffer.sample_removes and loop.updates < loop.updates_due:
            _log.warning(
                f"This buffer gives each transition once, which left {loop.updates:,} of the "
                f"{loop.updates_due:,} updates that were due. buffer=uniform allows them all."
            )
        elif schedule and not loop.updates and len(loop.buffer):
            first = "the end of the first day or rollout"
            if isinstance(schedule, Sampling):
                step = schedule.steps_of(loop.updates_due, 1)[0]
                first = f"step {step:,} (see agent.learning_starts)"
            _log.warning(
                f"Nothing was learned: run.steps ends before the first update, at {first}."
            )

    def get_state(self) -> State:
        return {
            **prefixed("recorder", self._recorder.get_state()),
            **prefixed("health", self._monitor.get_state()),
            "metrics_rows": self._metrics.rows,
            "evaluated_step": self._evaluated_step,
            "eval_return": self._eval_return,
            "eval_seconds": self._eval_seconds,
            "checkpoint_seconds": self._checkpointer.seconds,
        }

    def set_state(self, state: State) -> None:
        self._recorder.set_state(section("recorder", state))
        self._monitor.set_state(section("health", state))
        self._evaluated_step, self._eval_return = state["evaluated_step"], state["eval_return"]
        self._eval_seconds = state["eval_seconds"]
        self._checkpointer.seconds = state["checkpoint_seconds"]

    def summary(self) -> dict[str, Any]:
        loop, seconds, saved = self._loop, self._recorder.seconds, self._checkpointer
        regret = {"normalized_regret": loop.regret.normalized} if loop.regret else {}
        final = self._evaluated_step == loop.steps >= self._config.run.steps
        return {
            "steps": loop.steps,
            "frames": loop.steps * loop.env.spec.frames_per_step,
            "updates": loop.updates,
            "dropped_transitions": loop.buffer.dropped,
            "seconds": round(seconds, 3),
            "steps_per_second": round(loop.steps / (seconds - self._eval_seconds), 2),
            "eval_return": self._eval_return if final else None,
            "best_eval_return": saved.best_return,
            "best_step": saved.best_step,
            **regret,
            **(loop.env.estimates() if isinstance(loop.env, Estimating) else {}),
            "health_warnings": list(self._monitor.warned),
            "weights_sha256": weights_sha256(loop.agent.weights()),
            "checkpoint_step": saved.saved_step,
            "checkpoint_seconds": round(saved.seconds, 3),
        }
