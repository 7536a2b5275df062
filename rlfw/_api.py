"""Training, resuming and playing from Python. `rlfw` offers these names."""

import contextlib
import dataclasses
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

import numpy as np

from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry, registry_for
from rlfw.core import protocols
from rlfw.core.errors import UsageError
from rlfw.core.extensions import Preprocessing
from rlfw.core.types import Array, Observation, first_not_finite
from rlfw.storage.run_folder import SWEEP, RunFolder
from rlfw.tracking.journal import Journal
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


def run(overrides: Sequence[str] = (), *, quiet: bool = False) -> Result:
    """Trains one run, as `rlfw run` does. If `quiet`, it prints only warnings."""
    lines = _lines(overrides)
    with _turn():
        composer = Composer(default_registry())
        several = any(one.is_sweep_override() for one in composer.parse(lines))
        if several or (draft := composer.draft(lines)).outline.is_sweep:
            raise UsageError(
                "These overrides make a sweep, and rlfw.run trains one run. Call it once for each "
                "setting, or use the command rlfw run -m. Write a list as key=[a,b]."
            )
        return _result(run_job(composer.finish(draft), quiet=quiet).folder)


def resume(
    folder: str | os.PathLike[str], overrides: Sequence[str] = (), *, quiet: bool = False
) -> Result:
    """Goes on with one run, as `rlfw resume` does."""
    path, lines = Path(folder).expanduser(), _lines(overrides)
    if (path / SWEEP).exists():
        raise UsageError(
            f"{path} is a sweep. Name one job's folder, or use the command rlfw resume."
        )
    with _turn():
        return _result(resume_job(path, lines, registry_for(path), quiet=quiet).folder)


def load_policy(folder: str | os.PathLike[str], *, best: bool = False, seed: int = 0) -> "Policy":
    """A run's final policy, or its best. `seed` decides the draws of one that is not greedy."""
    path = Path(folder).expanduser()
    with _turn(), Journal(quiet=True):
        saved = SavedPolicy.read(path, [], registry_for(path), best=best)
        with saved.built() as (env, agent):
            return Policy(agent.policy(seed), env)


class Policy:
    """A trained policy that plays as in evaluation, and no longer needs its run's folder."""

    def __init__(self, _decide: protocols.Policy, _env: protocols.Env) -> None:
        self._decide, self._env = _decide, _env.spec
        prepares = isinstance(_env, Preprocessing) and _env
        self._encode = prepares.encoder.encode if prepares else np.asarray
        self._standardization = prepares.standardization() if prepares else None

    def act(self, observation: Any) -> Any:
        """Returns an `int` for one observation, and an array of actions for a batch of them."""
        if isinstance(observation, Observation):
            rows = self._rows(observation.values)
            return self._decide(dataclasses.replace(observation, values=rows)).action
        if self._env.changing_arms:
            raise UsageError("This policy's arms change, so it takes an Observation that has them.")
        values: Array = self._encode(observation)
        rows = self._rows(values)
        action = self._decide(Observation(rows)).action if len(rows) else np.zeros(0, np.int32)
        return int(action[0]) if values.shape == self._env.observation_array.shape else action

    def _rows(self, values: Array) -> Array:
        spec = self._env.observation_array
        if spec.shape not in (values.shape, values.shape[1:]):
            raise UsageError(
                f"An observation has the shape {spec.shape}, and a batch one more axis before "
                f"that. This has {values.shape}."
            )
        if self._env.frames and (values.dtype.kind == "f" or ((values < 0) | (values > 255)).any()):
            raise UsageError("Frames are whole numbers from 0 to 255. The policy scales them.")
        with np.errstate(over="ignore"):
            values = values.astype(spec.dtype)
        if entry := first_not_finite("observation", values):
            raise UsageError(f"The policy was given {entry}, which is not a finite number.")
        rows = values.reshape(-1, *spec.shape)
        if self._standardization:
            mean, deviation, low, high = self._standardization
            rows = np.clip((rows - mean) / deviation, low, high)
        return rows


def _lines(overrides: Sequence[str]) -> list[str]:
    lines = [] if isinstance(overrides, str | dict) else list(overrides)
    if (overrides and not lines) or not all(isinstance(one, str) and "=" in one for one in lines):
        raise UsageError('Give overrides as a list of KEY=VALUE, such as ["env=pong", "seed=1"].')
    return lines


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
