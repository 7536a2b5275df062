"""Starts a sweep, or resumes one with new overrides, and reports how it ended."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from rlfw.config.composition import Composer
from rlfw.config.files import CONF
from rlfw.config.overrides import alternatives, extremes, parse
from rlfw.config.registry import KINDS, Registry, records
from rlfw.config.saved import amend
from rlfw.config.schema import Config, SweepSettings, resolve
from rlfw.core.errors import TrainingError, UsageError, counted, suggestion
from rlfw.core.run_settings import RunSettings, TopSettings
from rlfw.storage.files import writing
from rlfw.storage.lock import locked
from rlfw.storage.manifest import Entry, Manifest
from rlfw.storage.new_folder import check_unused, reserve_folder
from rlfw.sweeps.launching import Launcher, check_launcher, runs_here
from rlfw.sweeps.planning import (
    check_jobs,
    check_plugins,
    check_resumable,
    check_size,
    config_for_seed,
    deduplicate,
    plan_grid,
)
from rlfw.sweeps.progress import job_state, job_table
from rlfw.sweeps.search import check_search, plan_search, run_search
from rlfw.tracking.journal import Journal
from rlfw.tracking.table import one_line
from rlfw.tracking.wandb import sync_command
from rlfw.training.signals import Interrupted, Poll, deferred_signals

_LAUNCHER, _SWEEPER = "hydra.launcher.", "hydra.sweeper."
_WITHOUT_EFFECT_ON_RESULTS = ("wandb.", "tensorboard.", "checkpoint.", "device", "run.threads")

_log = logging.getLogger(__name__)


def run_sweep(composer: Composer, overrides: Sequence[str]) -> None:
    """Plans and checks every job, and then makes the sweep's folder and runs them in it."""
    first = composer.draft([extremes(override)[0] for override in composer.parse(overrides)])
    outline, registry = first.outline, composer.registry
    manifest = Manifest(
        overrides=list(overrides),
        sources=_config_sources(composer),
        plugins=records(registry.of(*KINDS)),
        launcher=outline.launcher,
    )
    with Journal(), contextlib.ExitStack() as stack:
        requested = RunSettings(dir=first.values["run"].get("dir")).dir
        check_launcher(manifest.launcher, Path(requested or "runs").expanduser())
        if outline.sweeper:
            manifest.search = plan_search(composer, manifest, first)
        else:
            jobs = plan_grid(composer, overrides, first)
            axes = {axis.key_or_group for axis in composer.parse(outline.axes)}
            typed = first.typed.union(axes, *(job.varied for job in jobs))
            check_jobs(jobs, registry, runs_here=runs_here(manifest.launcher), typed=typed)
            manifest.jobs = deduplicate(jobs)
            if all(job.skipped for job in manifest.jobs):
                raise UsageError(f"No job of this sweep can run. {manifest.jobs[0].skipped}")
        if requested:
            _check_unused(Path(requested).expanduser())
        poll = stack.enter_context(deferred_signals())
        reserved = stack.enter_context(
            reserve_folder(requested, first.choices.get("experiment", "sweep"))
        )
        with reserved.removed_on_failure():
            manifest.write(reserved.path)
        _log.info(f"The sweep's folder is {reserved.path}")
        for job in manifest.jobs:
            if job.skipped:
                _log.info(f"Job {job.id} ({job.name}) is skipped: {job.skipped}")
        _run_and_report(reserved.path, manifest, composer, poll)


def resume_sweep(folder: Path, overrides: Sequence[str], registry: Registry) -> None:
    """Runs each job that has not finished: interrupted, failed, or never started."""
    with Journal(), contextlib.ExitStack() as stack:
        with writing(folder):
            stack.enter_context(locked(folder))
        manifest = Manifest.read(folder)
        amend_sweep(manifest, overrides, registry)
        if manifest.search:
            check_search(manifest.search)
        if (left := _unfinished(folder, manifest)) or manifest.search:
            check_launcher(manifest.launcher, folder)
        new_steps = any(line.lstrip("+").startswith("run.steps=") for line in overrides)
        check_resumable(folder, left, runs_here=runs_here(manifest.launcher), new_steps=new_steps)
        check_plugins(manifest, left, registry)
        composer = _restore_composer(manifest, registry) if manifest.search else Composer(registry)
        manifest.write(folder)
        _run_and_report(folder, manifest, composer, stack.enter_context(deferred_signals()))


def _check_unused(folder: Path) -> None:
    """Refuses a folder that holds a run, also under any number that a later job may get."""
    check_unused(folder)
    for inside in folder.glob("[0-9]*"):
        if inside.name.isdigit():
            check_unused(inside)


def _unfinished(folder: Path, manifest: Manifest) -> list[Entry]:
    states = (job_state(folder, job) for job in manifest.jobs)
    return [state.job for state in states if state.status not in ("finished", "skipped")]


def _run_and_report(folder: Path, manifest: Manifest, composer: Composer, poll: Poll) -> None:
    launcher, best = Launcher(folder, manifest, poll), None
    resume = f"rlfw resume {shlex.quote(str(folder))}"
    try:
        launcher.wait_for_earlier(_unfinished(folder, manifest))
        if manifest.search:
            best = run_search(folder, manifest, composer, launcher)
        else:
            launcher.run(_unfinished(folder, manifest))
    except (Interrupted, TrainingError):
        _show_jobs(folder, manifest)
        _log.info(f"To go on: {resume}")
        raise
    statuses = _show_jobs(folder, manifest)
    if best:
        _log.info(f"\n{one_line(best)}")
    if statuses["finished"]:
        _report(folder)
    if command := sync_command(folder, "*"):
        _log.info(f"W&B was offline. To upload the runs: {command}")
    _log.info(f"Results are in {folder}")
    if left := statuses.total() - statuses["finished"] - statuses["skipped"]:
        what = "failed" if left == statuses["failed"] else "did not finish"
        retry = "" if manifest.search else f" To try again: {resume}"
        raise TrainingError(
            f"{left:,} of {counted(statuses.total(), 'job')} {what}. Each one's output.log has "
            f"any traceback.{retry}"
        )
    if not statuses["finished"]:
        raise TrainingError("No job could run.")


def _show_jobs(folder: Path, manifest: Manifest) -> collections.Counter[str]:
    states = [job_state(folder, job) for job in manifest.jobs]
    _log.info(f"\n{job_table(states)}")
    return collections.Counter(state.status for state in states)


def _report(folder: Path) -> None:
    # Here, so that a mistake in a sweep is named quickly.
    from rlfw.report.comparison import compare
    from rlfw.report.output import PAGE, save
    from rlfw.report.text import text

    report = compare([folder])
    _log.info(f"\n{text(report)}\n")
    save(report, folder / PAGE)
    _log.info(f"The learning curves are in {folder / PAGE}")


def _config_sources(composer: Composer) -> dict[str, str]:
    given = {
        "config_path": None if composer.path == CONF else composer.path,
        "config_name": None if composer.name == Composer.name else composer.name,
        "config_dir": composer.extra_folder,
        "working_folder": composer.registry.local_folder,
    }
    return {name: str(value) for name, value in given.items() if value}


def _restore_composer(manifest: Manifest, registry: Registry) -> Composer:
    sources = manifest.sources
    for name in sources.keys() - {"config_name", "working_folder"}:
        if not Path(sources[name]).is_dir():
            raise UsageError(f"The sweep's config folder {sources[name]} is gone. Put it back.")
    return Composer(
        registry,
        Path(sources.get("config_path", CONF)),
        sources.get("config_name", Composer.name),
        Path(sources["config_dir"]) if "config_dir" in sources else None,
    )


def amend_sweep(manifest: Manifest, overrides: Sequence[str], registry: Registry) -> None:
    """Applies the overrides of `rlfw resume SWEEP_DIR` to the sweep's manifest."""
    typed = parse(overrides)
    launching = [one for one in typed if _is_for_launcher(one.key_or_group)]
    _change_launcher(manifest, launching, registry)
    for override in (one for one in typed if one not in launching):
        key, line = override.key_or_group, str(override.input_line)
        if manifest.search and key.startswith(_SWEEPER):
            _set_plugin_key(
                manifest.search.sweeper, override, _SWEEPER, only=("n_trials", "n_jobs")
            )
        elif manifest.search and not key.startswith(_WITHOUT_EFFECT_ON_RESULTS):
            raise UsageError(
                f"With {line}, new trials could not be compared with the others. "
                "hydra.sweeper.n_trials=N goes on to N trials."
            )
        elif key == "seed":
            _add_seeds(manifest, override, registry)
        else:
            _amend_jobs(manifest, override, registry)


def _is_for_launcher(key: str) -> bool:
    return key in ("launcher", "hydra/launcher") or key.startswith(_LAUNCHER)


def _change_launcher(manifest: Manifest, typed: Sequence[Override], registry: Registry) -> None:
    if all(one.key_or_group.startswith(_LAUNCHER) for one in typed):
        for override in typed:
            _set_plugin_key(manifest.launcher, override, _LAUNCHER, only=list(manifest.launcher))
        return
    # The launcher may be a file of the user's, and a run's saved config has no launchers.
    own = manifest.sources.get("config_dir")
    composer = Composer(registry, extra_folder=Path(own) if own and Path(own).is_dir() else None)
    manifest.launcher = composer.draft([str(one.input_line) for one in typed]).outline.launcher


def _set_plugin_key(
    plugin: dict[str, Any], override: Override, prefix: str, only: Sequence[str]
) -> None:
    name, value = override.key_or_group.removeprefix(prefix), override.value()
    known = [key for key in only if not key.startswith("_")]
    if name not in known:
        advice = suggestion(name, known, prefix=prefix) if known else "Add launcher=NAME."
        raise UsageError(f"{prefix}{name} cannot be set for this sweep. {advice}")
    if override.is_sweep_override() or (type(plugin[name]) is int and type(value) is not int):
        raise UsageError(f"{override.input_line} must give one value, of the setting's type.")
    plugin[name] = value


def _add_seeds(manifest: Manifest, override: Override, registry: Registry) -> None:
    """Adds a job for each seed that a setting of the sweep lacks."""
    values = (seed.value() for seed in parse(alternatives(override)))
    seeds = [TopSettings.from_mapping({"seed": value}).seed for value in values]
    jobs = manifest.jobs
    present = {tuple(job.varied.items()) for job in jobs}
    composer = functools.cache(lambda: _restore_composer(manifest, registry))
    for seed, job in itertools.product(seeds, list(jobs)):
        labels = job.varied | {"seed": str(seed)}
        if (key := tuple(labels.items())) not in present:
            present.add(key)
            config = job.config and job.config | {"seed": seed}
            if config and (job.interpolates or "${" in "".join(manifest.overrides)):
                config = config_for_seed(composer(), manifest.overrides, job, seed)
            jobs.append(dataclasses.replace(job, id=len(jobs), varied=labels, config=config))
            check_size(len(jobs))


def _amend_jobs(manifest: Manifest, override: Override, registry: Registry) -> None:
    key, line = override.key_or_group, str(override.input_line)
    configs = [job.config for job in manifest.jobs if job.config]
    old = [resolve(config, registry) for config in configs]
    new = [amend(config, [line], registry).config for config in old]
    named = key == "wandb.name" or any(key in job.varied for job in manifest.jobs)
    if named or _count_settings(new) < _count_settings(old):
        raise UsageError(
            f"{line} would make jobs alike that differ in that key. "
            "Resume one job by its folder, or start a new sweep."
        )
    for config, amended in zip(configs, new, strict=True):
        config.update(amended.to_dict())
    manifest.amendments.append(line)


def _count_settings(configs: Sequence[Config]) -> int:
    return len({repr(dataclasses.replace(one, seed=0, sweep=SweepSettings())) for one in configs})
