"""Checks a sweep's jobs before any starts. A mistake refuses the sweep; a misfit skips its job."""

import contextlib
import functools
import logging
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from rlfw.config.discovery import default_registry
from rlfw.config.idle import idle_warnings
from rlfw.config.plugins import changes, sound
from rlfw.config.registry import Registry, records
from rlfw.config.saved import with_trackers_at_hand
from rlfw.config.schema import Config, resolve
from rlfw.core.errors import MisfitError, UsageError
from rlfw.jobs.assembly import assemble, check_parts, make_env
from rlfw.runner.devices import choose_gpu, count_gpus
from rlfw.storage.manifest import Entry, Manifest
from rlfw.sweeps.processes import call_apart
from rlfw.sweeps.states import job_state

_log = logging.getLogger(__name__)


@functools.cache
def local_gpus() -> int:
    """Only TensorFlow knows which it can use, and asking it takes seconds."""
    return call_apart(count_gpus) if shutil.which("nvidia-smi") else 0


class _Fit(NamedTuple):
    buffer_bytes: int
    warnings: Sequence[str] = ()


def check_jobs(
    jobs: Sequence[Entry], registry: Registry, *, runs_here: bool, typed: Collection[str] = ()
) -> None:
    """Marks the misfits as skipped, and notes the size of each other job's buffer.

    It warns once of each key in `typed` that has no effect on some job.
    """
    fits: dict[str, _Fit | MisfitError] = {}
    warnings: dict[str, None] = {}
    for job in jobs:
        if job.config is None:
            continue
        sections = ("device", "env", "buffer", "agent", "gin", "debug")
        key = repr([job.config.get(name) for name in sections])
        if key not in fits:
            try:
                config = resolve(job.config, registry)
                fits[key] = _check(config, registry, typed, runs_here=runs_here)
            except MisfitError as misfit:
                fits[key] = misfit
        if isinstance(fit := fits[key], MisfitError):
            job.config, job.skipped = None, str(fit)
        else:
            job.buffer_bytes = fit.buffer_bytes
            warnings |= dict.fromkeys(fit.warnings)
    for warning in warnings:
        _log.warning(warning)


def check_resumable(
    sweep: Path, jobs: Sequence[Entry], *, runs_here: bool, new_steps: bool
) -> None:
    """Refuses what would fail each job as it resumed."""
    for job in jobs:
        assert job.config
        _check_device(job.config["device"], runs_here=runs_here)
        state, steps = job_state(sweep, job), job.config["run"]["steps"]
        if new_steps and (reached := state.summary.get("checkpoint_step") or 0) > steps:
            raise UsageError(
                f"run.steps={steps} is below step {reached:,}, which job {job.id} has reached."
            )


def check_plugins(manifest: Manifest, jobs: Sequence[Entry], registry: Registry) -> None:
    """Refuses to resume `jobs` without their plugins, and has them look where `registry` did."""
    if registry.local_folder:
        manifest.sources["working_folder"] = str(registry.local_folder)
    if not manifest.plugins:
        return
    configs = (with_trackers_at_hand(job.config, registry) for job in jobs if job.config)
    used = {part: None for config in configs for part in resolve(config, registry).parts}
    for change in changes(sound(manifest.plugins), records(used)):
        _log.warning(f"{change} Jobs from before and after that may not be comparable.")


def _check_device(device: str, *, runs_here: bool) -> None:
    if runs_here and device.startswith("gpu"):
        choose_gpu(device, local_gpus())


def _check(config: Config, registry: Registry, typed: Collection[str], *, runs_here: bool) -> _Fit:
    _check_device(config.device, runs_here=runs_here)
    # Not the free memory: a skip is for good, and a job that fails can be resumed.
    memory = psutil.virtual_memory().total if runs_here else None
    try:
        with contextlib.closing(make_env(config)) as env:
            size = check_parts(config, env, memory).buffer_bytes
        if config.gin.files or config.gin.bindings:
            call_apart(_build, config.to_dict() | {"device": "cpu"}, registry.local_folder)
    except UsageError:
        raise
    except Exception:
        # The job will meet the same fault, and leave its traceback in its own folder.
        _log.debug("A job could not be checked.", exc_info=True)
        return _Fit(0)
    return _Fit(size, idle_warnings(config.agent, typed, frames=env.spec.frames))


def _build(values: dict[str, Any], folder: Path | None) -> None:
    """gin's bindings can be checked only by building the parts."""
    config = resolve(values, default_registry((), folder, quiet=True))
    with assemble(config, runs_here=False):
        pass
