"""Checks a sweep's jobs before any starts. A mistake refuses the sweep; a misfit skips its job."""

import contextlib
import functools
import logging
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import psutil

from rlfw.config.discovery import default_registry
from rlfw.config.idle import DOUBLE, Idle, refuse
from rlfw.config.plugins import changes, sound
from rlfw.config.registry import GROUPS, Registry, records
from rlfw.config.saved import with_trackers_at_hand
from rlfw.config.schema import Config, resolve
from rlfw.core.errors import MisfitError, UsageError
from rlfw.core.protocols import Env
from rlfw.logs.settings import SECTIONS as LOG_SECTIONS
from rlfw.machine.devices import choose_gpu, count_gpus
from rlfw.storage.manifest import Entry, Manifest
from rlfw.sweeps.processes import call_apart
from rlfw.sweeps.states import job_state
from rlfw.training.assembly import assemble, check_parts, idle_keys, make_env

_log = logging.getLogger(__name__)


@functools.cache
def local_gpus() -> int:
    """Only TensorFlow knows which it can use, and asking it takes seconds."""
    return call_apart(count_gpus) if shutil.which("nvidia-smi") else 0


class _Fit(NamedTuple):
    buffer_bytes: int
    idle: Idle = MappingProxyType({})


def check_jobs(
    jobs: Sequence[Entry], registry: Registry, *, runs_here: bool, typed: Collection[str] = ()
) -> None:
    """Marks the misfits as skipped, and notes the size of each other job's buffer.

    Each key in `typed` must take effect in some job. The other jobs lose it as a label.
    """
    fits: dict[str, _Fit | MisfitError] = {}
    idle: list[tuple[Entry, Idle]] = []
    for job in jobs:
        if job.config is None:
            continue
        sections = ("device", "env", "buffer", "agent", "gymnasium", "gin", "debug")
        key = repr([job.config.get(name) for name in sections])
        if key not in fits:
            try:
                config = resolve(job.config, registry)
                fits[key] = _check(config, registry, typed, runs_here=runs_here)
            except MisfitError as misfit:
                fits[key] = misfit
        if isinstance(fit := fits[key], MisfitError):
            job.config, job.skipped = None, str(fit)
        elif DOUBLE in fit.idle:
            if DOUBLE not in job.varied:
                refuse({DOUBLE: fit.idle[DOUBLE]})
            job.config, job.skipped = None, fit.idle[DOUBLE]
        else:
            job.buffer_bytes = fit.buffer_bytes
            idle.append((job, {**fit.idle, **_foreign(job.config, typed)}))
    _settle_idle_keys(idle, typed, registry)


def _foreign(config: Mapping[str, Any], typed: Collection[str]) -> Idle:
    """The keys that planning has left out of a job."""
    found = {}
    for key in typed:
        section, _, name = key.partition(".")
        of_part = name and section in (*GROUPS, *LOG_SECTIONS)
        if of_part and name.partition(".")[0] not in config.get(section, {}):
            group = section if section in GROUPS else "env"
            found[key] = f"{key} is not a setting of {group}={config[group]['name']}."
    return found


def _settle_idle_keys(
    jobs: Sequence[tuple[Entry, Idle]], typed: Collection[str], registry: Registry
) -> None:
    for key in sorted(typed):
        reasons = [idle[key] for _, idle in jobs if key in idle]
        if reasons and len(reasons) == len(jobs):
            refuse({key: reasons[0]})
        if reasons:
            _log.info(f"{reasons[0]} Such a job runs once, without it.")
    for job, idle in jobs:
        job.varied = {key: value for key, value in job.varied.items() if key not in idle}
        assert job.config
        agent = job.config["agent"]
        usual = resolve(job.config, registry).agent.settings.defaults() if idle else {}
        agent |= {name: value for name, value in usual.items() if f"agent.{name}" in idle}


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
    for change in changes(sound(manifest.plugins), records(used)).values():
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
            idle = dict(idle_keys(config, env, typed))
        if config.gin.files or config.gin.bindings or _may_ignore(config, env, typed):
            values = config.to_dict() | {"device": "cpu"}
            idle |= call_apart(_build, values, registry.local_folder, list(typed))
    except UsageError:
        raise
    except Exception:
        # The job will meet the same fault, and leave its traceback in its own folder.
        _log.debug("A job could not be checked.", exc_info=True)
        return _Fit(0)
    return _Fit(size, idle)


def _may_ignore(config: Config, env: Env, typed: Collection[str]) -> bool:
    """Whether a key is typed that only a plugin's code could give an effect."""
    agent = config.agent
    if not (agent.is_plugged and (replaceable := agent.settings.replaceable)):
        return False
    kinds = replaceable if agent.part.plugin else agent.settings.plugged
    names = {name for kind in kinds for name in replaceable[kind]} - set(agent.settings.plugged)
    names |= agent.settings.idle_fields(frames=env.spec.frames).keys()
    return any(f"agent.{name}" in typed for name in names)


def _build(values: dict[str, Any], folder: Path | None, asked: Collection[str]) -> Idle:
    """Only building the parts checks gin's bindings, and shows what a plugin reads."""
    config = resolve(values, default_registry((), folder, quiet=True))
    with assemble(config, asked=asked, runs_here=False) as assembly:
        return assembly.unread
