"""One job: from a composed config to a finished run folder."""

import dataclasses
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from rlfw.config.composition import Composed
from rlfw.config.schema import Config
from rlfw.jobs.assembly import assemble
from rlfw.jobs.provenance import provenance
from rlfw.jobs.signals import Interrupted, deferred_signals
from rlfw.jobs.training import Training
from rlfw.storage.run_folder import RunFolder, check_unused, make_folder
from rlfw.tracking.console import Console
from rlfw.tracking.journal import Journal
from rlfw.tracking.json_lines import JsonLines
from rlfw.tracking.tracker import Tracker

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Result:
    folder: Path
    summary: dict[str, Any]


def run_job(composed: Composed, extra_trackers: Sequence[Tracker] = ()) -> Result:
    """Makes no folder until all that could be refused has been checked."""
    config = composed.config
    if config.run.dir:
        check_unused(Path(config.run.dir).expanduser())
    with ExitStack() as stack:
        journal = stack.enter_context(Journal())
        _log.info(
            " ".join(f"{group}={name}" for group, name in composed.choices.items())
            + f" seed={config.seed}"
        )
        assembly = stack.enter_context(assemble(config))
        origin = provenance(assembly.device)

        poll = stack.enter_context(deferred_signals())
        label = re.sub(r"[^\w-]", "-", f"{composed.choices['env']}_{composed.choices['agent']}")
        folder = RunFolder(make_folder(config.run.dir, label))
        folder.claim(in_folder(config, folder.path).to_dict(), assembly.operative_gin)
        journal.keep_in(folder.log_file)
        _log.info(f"Training for {config.run.steps:,} steps in {folder.path}")

        with ExitStack() as open_trackers:
            trackers: list[Tracker] = [JsonLines(folder.metrics_file), Console(config.run.steps)]
            trackers += extra_trackers
            for tracker in trackers:
                open_trackers.enter_context(closing(tracker))
            summary = _train(Training(config, assembly.loop, trackers), folder, origin, poll)
        _log.info(f"{_outcome(summary)}\nResults are in {folder.path}")
    return Result(folder.path, summary)


def in_folder(config: Config, folder: Path) -> Config:
    return dataclasses.replace(config, run=dataclasses.replace(config.run, dir=str(folder)))


def _train(
    training: Training, folder: RunFolder, origin: dict[str, Any], poll: Callable[[], None]
) -> dict[str, Any]:
    """Keeps `summary.json` true however the training ends."""

    def summarize(status: str, **more: str) -> dict[str, Any]:
        summary = {"status": status, **more, **training.summary(), **origin}
        folder.write_summary(summary)
        return summary

    summarize("running")
    try:
        training.run(poll)
    except Interrupted as signal:
        steps = summarize("interrupted")["steps"]
        _log.info(f"Stopped by {signal} at step {steps:,}. Results so far are in {folder.path}")
        raise
    except Exception as error:
        summarize("failed", error=f"{type(error).__name__}: {error}")
        _log.debug("The run failed.", exc_info=True)
        raise
    return summarize("finished")


def _outcome(summary: dict[str, Any]) -> str:
    text = "Finished {steps:,} steps and {updates:,} updates at {steps_per_second:,.0f} steps/s."
    if summary.get("normalized_regret") is not None:
        text += " Normalised regret: {normalized_regret:.1f} (uniform: 100)."
    return text.format(**summary)
