"""Sets up a run's trackers: W&B, TensorBoard, and those of plugins."""

import dataclasses
import functools
import logging
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from rlfw.config.schema import Choice, Config
from rlfw.core.observers import RunView
from rlfw.storage.run_folder import RunFolder
from rlfw.tracking import wandb
from rlfw.tracking.tracker import Row, Thinned, Tracker, TrackerMakers

_FEWEST_POINTS = 100

_log = logging.getLogger(__name__)


def new_wandb_id() -> str:
    """A new run's id in W&B. Under `wandb agent`, the run exists already and has one."""
    given = os.environ.get("WANDB_RUN_ID") if "WANDB_SWEEP_ID" in os.environ else None
    return given or secrets.token_hex(6)


def with_wandb_home(config: Config) -> Config:
    """Fixes the project and the team, which a resume from another shell must find again."""
    settings, environment = config.wandb, os.environ
    if "WANDB_SWEEP_ID" in environment:  # The client then ignores any other.
        settings = dataclasses.replace(settings, project=None, entity=None)
    settings = dataclasses.replace(
        settings,
        project=settings.project or environment.get("WANDB_PROJECT") or None,
        entity=settings.entity or environment.get("WANDB_ENTITY") or None,
    )
    return dataclasses.replace(config, wandb=settings)


def dashboards(
    config: Config, folder: RunFolder, run: RunView, client: wandb.Client | None, wandb_id: str
) -> TrackerMakers:
    steps = config.run.steps
    stretch = max(1, min(config.run.log_every, steps // _FEWEST_POINTS))

    def to_wandb() -> Tracker:
        assert client
        settings = dataclasses.replace(
            config.wandb,
            project=config.wandb.project or "rlfw",
            name=config.wandb.name or os.environ.get("WANDB_NAME") or folder.path.resolve().name,
        )
        tracker = wandb.Wandb(
            client,
            settings,
            folder.path,
            wandb_id,
            config.to_dict(),
            lambda: _outcome(config, folder),
        )
        return Thinned(tracker, stretch)

    def to_tensorboard() -> Tracker:
        from rlfw.tracking.tensorboard import TensorBoard  # Here, so that mistakes are quick.

        count = config.tensorboard.histograms
        every = count and max(1, steps // count)
        return Thinned(
            TensorBoard(folder.path / "tensorboard", run.steps, run.agent.weights, every), stretch
        )

    makers = {"W&B": to_wandb} if client else {}
    return makers | ({"TensorBoard": to_tensorboard} if config.tensorboard.enabled else {})


def plugged_trackers(config: Config, folder: RunFolder) -> TrackerMakers:
    return {
        str(choice.part): functools.partial(_Plugged, choice, config, folder.path.absolute())
        for choice in config.trackers
    }


class _Plugged:
    """Adapts a plugin's tracker, which needs only `log` and `close`, and gets copies of rows."""

    def __init__(self, choice: Choice[Any], config: Config, folder: Path) -> None:
        tracker = choice.part.load()(choice.settings, folder, config.to_dict())
        self._log, self.close = tracker.log, tracker.close

    def log(self, row: Row) -> None:
        self._log(dict(row))

    def advance(self, step: int) -> None:
        """Does nothing: a plugin's tracker gets only rows."""


def _outcome(config: Config, folder: RunFolder) -> dict[str, Any]:
    summary = folder.read_summary()
    outcome: dict[str, Any] = {"summary": summary}
    if summary.get("status") == "finished":
        media = folder.path.resolve() / "wandb" / f"step-{summary['steps']}"
        if config.wandb.video or config.wandb.policy:
            shutil.rmtree(media, ignore_errors=True)  # Of an attempt that was cut short.
        if config.wandb.video:
            command = ["eval", "--episodes", "1", "--video"]
            outcome["video"] = _make("video", command, media / "video.mp4", folder)
        if config.wandb.policy:
            outcome["policy"] = _make("policy", ["export", "-o"], media / "policy", folder)
    return outcome


def _make(what: str, command: list[str], out: Path, folder: RunFolder) -> Path | None:
    """Runs an rlfw command in a new process: an export needs a TensorFlow without a GPU."""
    arguments = [*command, str(out), str(folder.path.resolve()), "device=cpu"]
    done = subprocess.run(
        [sys.executable, "-m", "rlfw", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2].removeprefix("error: ")
        _log.warning(f"W&B gets no {what}. {cause}")
        return None
    return out
