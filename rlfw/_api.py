"""Training, resuming and playing from Python. `rlfw` offers these names."""

import contextlib
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry, registry_for
from rlfw.core.errors import UsageError
from rlfw.storage.run_folder import SWEEP, RunFolder
from rlfw.tracking.journal import Journal
from rlfw.training.callbacks import Callback
from rlfw.training.loaded_policy import Policy
from rlfw.training.resume import resume_job
from rlfw.training.run import run_job
from rlfw.training.saved_policy import SavedPolicy
from rlfw.training.signals import Interrupted

# Hydra, gin and the logger are one to a process.
_TURN = threading.RLock()


@dataclass(frozen=True)
class Result:
    """A run that has finished."""

    folder: Path
    summary: dict[str, Any] = field(repr=False)
    """What `summary.json` holds."""
    metrics: list[dict[str, Any]] = field(repr=False)
    """The lines of `metrics.jsonl`."""


def run(
    overrides: Sequence[str] = (), *, quiet: bool = False, callbacks: Sequence[Callback] = ()
) -> Result:
    """Trains one run, as `rlfw run` does. If `quiet`, it prints only warnings.

    Each of `callbacks` is called with the run's `Progress`: at the start, and after each step of
    the envs.
    """
    lines, callbacks = _lines(overrides), _functions(callbacks)
    with _turn():
        composer = Composer(default_registry())
        several = any(one.is_sweep_override() for one in composer.parse(lines))
        if several or (draft := composer.draft(lines)).outline.is_sweep:
            raise UsageError(
                "These overrides make a sweep, and rlfw.run trains one run. Call it once for each "
                "setting, or use the command rlfw run -m. Write a list as key=[a,b]."
            )
        return _result(run_job(composer.finish(draft), quiet=quiet, callbacks=callbacks).folder)


def resume(
    folder: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    *,
    quiet: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Result:
    """Goes on with one run, as `rlfw resume` does. Callbacks are not saved, so give them again."""
    callbacks = _functions(callbacks)
    path, lines = Path(folder).expanduser(), _lines(overrides)
    if (path / SWEEP).exists():
        raise UsageError(
            f"{path} is a sweep. Name one job's folder, or use the command rlfw resume."
        )
    with _turn():
        done = resume_job(path, lines, registry_for(path), quiet=quiet, callbacks=callbacks)
        return _result(done.folder)


def load_policy(folder: str | os.PathLike[str], *, best: bool = False, seed: int = 0) -> Policy:
    """A run's final policy, or its best. `seed` decides the draws of one that is not greedy."""
    path = Path(folder).expanduser()
    with _turn(), Journal(quiet=True):
        saved = SavedPolicy.read(path, [], registry_for(path), best=best)
        with saved.built() as (env, agent):
            return Policy(agent, env, seed)


def _lines(overrides: Sequence[str]) -> list[str]:
    lines = [] if isinstance(overrides, str | dict) else list(overrides)
    if (overrides and not lines) or not all(isinstance(one, str) and "=" in one for one in lines):
        raise UsageError('Give overrides as a list of KEY=VALUE, such as ["env=pong", "seed=1"].')
    return lines


def _functions(callbacks: Sequence[Callback]) -> list[Callback]:
    if not isinstance(callbacks, Sequence) or not all(map(callable, callbacks)):
        raise UsageError("Give callbacks as a list of functions, each of which takes a Progress.")
    return list(callbacks)


def _result(path: Path) -> Result:
    folder = RunFolder(path.absolute())
    with folder.metrics_file.open("rb") as lines:
        return Result(folder.path, folder.read_summary(), [json.loads(line) for line in lines])


@contextlib.contextmanager
def _turn() -> Iterator[None]:
    """Lets one call run at a time, and passes a signal on once the run has saved itself."""
    # With no handler there, TensorFlow's first message would add one to the root logger.
    stand_in, root = logging.lastResort, logging.getLogger()
    with _TURN, contextlib.ExitStack() as stack:
        if stand_in and not root.handlers:
            root.addHandler(stand_in)
            stack.callback(root.removeHandler, stand_in)
        if "" not in sys.path:  # As on the command line, for env.id=module:Id-v0.
            sys.path.append("")
            stack.callback(sys.path.remove, "")
        try:
            yield
        except Interrupted as interruption:
            signal.raise_signal(interruption.exit_status - 128)
            raise KeyboardInterrupt from None
