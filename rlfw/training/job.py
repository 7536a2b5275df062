"""Takes a run, new or resumed, to its end in its folder."""

import dataclasses
import logging
import shlex
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlfw.config.schema import Config
from rlfw.core.errors import ProbeError, StorageError
from rlfw.core.state import State
from rlfw.debug.probes.attach import probing
from rlfw.debug.profiling import Profiler
from rlfw.storage.run_folder import RunFolder
from rlfw.tracking.console import Console
from rlfw.tracking.json_lines import JsonLines
from rlfw.tracking.tracker import TrackerMakers
from rlfw.tracking.wandb import Client, sync_command
from rlfw.tracking.wrappers import Guarded
from rlfw.training.dashboards import dashboards, plugged_trackers
from rlfw.training.history import History
from rlfw.training.loop import Loop
from rlfw.training.session import Training
from rlfw.training.signals import Interrupted, Poll

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Result:
    folder: Path
    summary: dict[str, Any]


def in_folder(config: Config, folder: Path) -> Config:
    return dataclasses.replace(config, run=dataclasses.replace(config.run, dir=str(folder)))


@dataclass(frozen=True)
class Job:
    """A loop that is ready to run, in a folder that is locked."""

    config: Config
    folder: RunFolder
    loop: Loop
    provenance: dict[str, Any]
    wandb_client: Client | None
    history: History = field(default_factory=History)
    progress: State = field(default_factory=dict)
    """The state of `Training`, if the loop was restored."""

    def run(
        self, poll: Poll, extra_trackers: TrackerMakers | None = None, *, quiet: bool = False
    ) -> Result:
        folder, loop = self.folder, self.loop
        if self.config.checkpoint.buffer == "never" and loop.demand.schedule:
            _log.warning("checkpoint.buffer=never, so a resume of this run will not be exact.")
        with ExitStack() as stack:
            metrics = JsonLines(folder.metrics_file, keep=self.progress.get("metrics_rows", 0))
            stack.enter_context(closing(metrics))
            makers = {
                **dashboards(self.config, folder, loop, self.wandb_client, self.history.wandb_id),
                **plugged_trackers(self.config, folder),
                **(extra_trackers or {}),
            }
            if not quiet:
                makers["The progress bar"] = lambda: Console(self.config.run.steps, loop.steps)
            if steps := self.config.debug.profile:
                makers["The profiler"] = lambda: Profiler(steps, loop, folder.profile_folder)
            stack.enter_context(probing(self.config.debug, loop, folder.probes_folder))
            trackers = [stack.enter_context(closing(Guarded(*one))) for one in makers.items()]
            training = Training(self.config, loop, folder.shelf, metrics, trackers, poll)
            if self.progress:
                training.set_state(self.progress)
            summary = self._train(training)
        if command := sync_command(folder.path):
            _log.info(f"W&B was offline. To upload the run: {command}")
        _log.info(f"{_outcome(summary)}\nResults are in {folder.path}")
        return Result(folder.path, summary)

    def _train(self, training: Training) -> dict[str, Any]:
        """Keeps `summary.json` true however the training ends."""

        def summarize(status: str = "running", **more: str) -> dict[str, Any]:
            summary = {"status": status, **more, **training.summary(), **self.history.summary()}
            summary |= self.provenance
            self.folder.write_summary(summary, last=status != "running")
            return summary

        try:
            summarize()
            training.run(self._record(), on_save=summarize)
        except Interrupted as signal:
            _log.info(f"Stopped by {signal} {self._way_on(summarize('interrupted'))}")
            raise
        except Exception as error:
            _log.debug("The run failed.", exc_info=True)
            with suppress(StorageError):
                summary = summarize("failed", error=f"{type(error).__name__}: {error}")
                without_probe = " 'debug.at=[]'" * isinstance(error, ProbeError)
                _log.info(f"Failed {self._way_on(summary)}{without_probe}")
            raise
        return summarize("finished")

    def _record(self) -> State:
        """Copies for each checkpoint, since no checksum guards the config and the summary."""
        config = self.config.to_dict()
        config["run"]["dir"] = None
        return {"config": config, "summary": self.history.summary() | self.provenance}

    def _way_on(self, summary: dict[str, Any]) -> str:
        step = summary["checkpoint_step"]
        return (
            f"at step {summary['steps']:,}. To go on from "
            f"{f'the checkpoint of step {step:,}' if step else 'the start'}: "
            f"rlfw resume {shlex.quote(str(self.folder.path))}"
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
