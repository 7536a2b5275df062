"""Takes a run, new or resumed, to its end in its folder."""

import dataclasses
import logging
import shlex
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlfw.config.schema import Config
from rlfw.core.errors import StorageError, TrainingError
from rlfw.core.observers import Observer
from rlfw.core.state import State, prefixed, section, weights_sha256
from rlfw.storage.run_folder import RunFolder
from rlfw.tracking.console import Console
from rlfw.tracking.json_lines import JsonLines
from rlfw.tracking.tracker import Guarded, Tracker, TrackerMakers
from rlfw.tracking.wandb import Client, sync_command
from rlfw.training.callbacks import Callback, Callbacks
from rlfw.training.checkpointing import Checkpointer
from rlfw.training.dashboards import dashboards, plugged_trackers
from rlfw.training.evaluation import Evaluator
from rlfw.training.guards import EnvGuard, LearningGuard, SignalGuard
from rlfw.training.metrics import MetricsLogger
from rlfw.training.provenance import History
from rlfw.training.signals import Aborted, Interrupted, Poll
from rlfw.training.trainer import Trainer

_METRICS_ROWS = "training/metrics_rows"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    folder: Path
    summary: dict[str, Any]


def in_folder(config: Config, folder: Path) -> Config:
    return dataclasses.replace(config, run=dataclasses.replace(config.run, dir=str(folder)))


@dataclass(frozen=True)
class Job:
    """A trainer that is ready to run, in a folder that is locked."""

    config: Config
    folder: RunFolder
    trainer: Trainer
    provenance: dict[str, Any]
    wandb_client: Client | None
    history: History = field(default_factory=History)
    restored: State = field(default_factory=dict)
    """The checkpoint's state, without the parts', if the run is being resumed."""
    callbacks: Sequence[Callback] = ()

    def run(
        self, poll: Poll, extra_trackers: TrackerMakers | None = None, *, quiet: bool = False
    ) -> Result:
        """Trains to the end. `poll` is called between steps, and may raise `Interrupted`."""
        config, folder, trainer = self.config, self.folder, self.trainer
        if config.checkpoint.buffer == "never" and trainer.demand.schedule:
            _log.warning("checkpoint.buffer=never, so a resume of this run will not be exact.")
        makers = {
            **dashboards(config, folder, trainer, self.wandb_client, self.history.wandb_id),
            **plugged_trackers(config, folder),
            **(extra_trackers or {}),
        }
        if not quiet:
            makers["The progress bar"] = lambda: Console(config.run.steps, trainer.steps)
        with ExitStack() as stack:
            metrics = JsonLines(folder.metrics_file, keep=self.restored.get(_METRICS_ROWS, 0))
            stack.enter_context(closing(metrics))
            trackers = [stack.enter_context(closing(Guarded(*one))) for one in makers.items()]
            summary = _ObservedRun(self, metrics, trackers, poll).run()
        if command := sync_command(folder.path):
            _log.info(f"W&B was offline. To upload the run: {command}")
        _log.info(f"{_outcome(summary)}\nResults are in {folder.path}")
        return Result(folder.path, summary)


class _ObservedRun:
    """Shows a job's ticks to its observers, and keeps `summary.json` true however it ends."""

    def __init__(
        self, job: Job, metrics_file: JsonLines, trackers: Sequence[Tracker], poll: Poll
    ) -> None:
        self._job, self._metrics_file = job, metrics_file
        config, folder, trainer = job.config, job.folder, job.trainer
        self._metrics = MetricsLogger(trainer, [metrics_file, *trackers], config.run.log_every)
        self._checkpointer = Checkpointer(
            config.checkpoint,
            folder.checkpoint_store,
            trainer,
            config.run.steps,
            self._state,
            self._summarize,
        )
        self._evaluator = Evaluator(config, trainer, self._metrics, self._checkpointer, poll)
        self._observers: list[Observer] = [
            EnvGuard(trainer),
            self._metrics,
            LearningGuard(trainer),
            *(one for tools in config.instruments for one in tools.observers(trainer, folder.path)),
            SignalGuard(poll),
            self._checkpointer,
            self._evaluator,
            Callbacks(job.callbacks, trainer, self._metrics, config.run.steps),
        ]
        if job.restored:
            for observer in self._observers:
                observer.set_state(section(observer.state_prefix, job.restored))

    def run(self) -> dict[str, Any]:
        """Trains to the end, and returns the summary."""
        try:
            self._summarize()
            self._train()
        except Interrupted as signal:
            _log.info(f"Stopped by {signal} {self._how_to_resume(self._summarize('interrupted'))}")
            raise
        except Exception as error:
            _log.debug("The run failed.", exc_info=True)
            with suppress(StorageError):
                summary = self._summarize("failed", error=f"{type(error).__name__}: {error}")
                overrides = error.resume_with if isinstance(error, TrainingError) else ""
                _log.info(f"Failed {self._how_to_resume(summary)} {overrides}".rstrip())
            raise
        return self._summarize("finished", stopped_by=self._stop_reason())

    def _stop_reason(self) -> str | None:
        return next((one.stops_for for one in self._observers if one.stops_for), None)

    def _train(self) -> None:
        trainer, observers, checkpointer = self._job.trainer, self._observers, self._checkpointer
        with ExitStack() as stack:
            for observer in observers:
                stack.callback(observer.close)
            try:
                if self._job.history.parent and checkpointer.saved_step is None:
                    checkpointer.save()  # From here on, a resume needs no parent.
                for observer in observers:
                    observer.on_start()
                ticks = stack.enter_context(closing(trainer.run(self._job.config.run.steps)))
                while not self._stop_reason() and (tick := next(ticks, None)):
                    for observer in observers:
                        observer.on_tick(tick)
                ticks.close()
                for observer in observers:
                    observer.on_finish()
                checkpointer.save(final=True)
            except Interrupted as signal:
                if checkpointer.saved_step != trainer.steps and not isinstance(signal, Aborted):
                    _log.info(f"{signal}: saving a checkpoint. Ctrl-C quits at once, without it.")
                    checkpointer.save()
                raise

    def _state(self) -> State:
        """What a checkpoint holds besides the trainer's state."""
        self._metrics_file.sync()
        # No checksum guards the run's own config and summary, so each checkpoint has copies.
        config = self._job.config.to_dict()
        config["run"]["dir"] = None
        state = {
            "config": config,
            "summary": self._job.history.summary() | self._job.provenance,
            _METRICS_ROWS: self._metrics_file.rows,
        }
        for observer in self._observers:
            state |= prefixed(observer.state_prefix, observer.get_state())
        return state

    def _summarize(self, status: str = "running", **more: str | None) -> dict[str, Any]:
        job, trainer = self._job, self._job.trainer
        training_seconds = self._metrics.seconds - self._evaluator.seconds
        summary = {
            "status": status,
            **more,
            "steps": trainer.steps,
            "frames": trainer.steps * trainer.env.spec.frames_per_step,
            "updates": trainer.updates,
            "dropped_transitions": trainer.dropped,
            "steps_per_second": round(trainer.steps / training_seconds, 2),
            "weights_sha256": weights_sha256(trainer.agent.weights()),
        }
        for observer in self._observers:
            summary |= observer.summary()
        summary |= job.history.summary() | job.provenance
        job.folder.write_summary(summary, last=status != "running")
        return summary

    def _how_to_resume(self, summary: dict[str, Any]) -> str:
        step = summary["checkpoint_step"]
        return (
            f"at step {summary['steps']:,}. To go on from "
            f"{f'the checkpoint of step {step:,}' if step else 'the start'}: "
            f"rlfw resume {shlex.quote(str(self._job.folder.path))}"
        )


def _outcome(summary: dict[str, Any]) -> str:
    text = "Finished {steps:,} steps and {updates:,} updates at {steps_per_second:,.0f} steps/s."
    if summary.get("normalized_regret") is not None:
        text += " Normalised regret: {normalized_regret:.1f} (uniform: 100)."
    if summary.get("dr_reward") is not None:
        text += (
            " Doubly robust reward: {dr_reward:.4g} (logged: {estimates[logged][value]:.4g});"
            " verdict: {estimates[verdict]}."
        )
    return text.format(**summary)
