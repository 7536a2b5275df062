"""Starts a sweep or goes on with one, and says how it ended."""

import collections
import contextlib
import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

from rlfw.config.composition import Composer
from rlfw.config.overrides import extremes
from rlfw.config.registry import KINDS, Registry, records
from rlfw.core.errors import TrainingError, UsageError, counted
from rlfw.core.run_settings import RunSettings
from rlfw.storage.claims import check_unused, claimed
from rlfw.storage.files import writing
from rlfw.storage.lock import locked
from rlfw.storage.manifest import Entry, Manifest
from rlfw.sweeps.amending import amend_sweep, composer_of, sources_of
from rlfw.sweeps.checks import check_jobs, check_plugins, check_resumable
from rlfw.sweeps.launching import Launcher, check_launcher, runs_here
from rlfw.sweeps.planning import each_once, plan_grid
from rlfw.sweeps.search import check_search, plan_search, run_search
from rlfw.sweeps.states import job_state, table
from rlfw.tracking.journal import Journal
from rlfw.tracking.table import one_line
from rlfw.tracking.wandb import sync_command
from rlfw.training.signals import Interrupted, Poll, deferred_signals

_log = logging.getLogger(__name__)


def run_sweep(composer: Composer, overrides: Sequence[str]) -> None:
    """Checks every job before it makes the sweep's folder. Job N's folder is `run.dir/N`."""
    first = composer.draft([extremes(override)[0] for override in composer.parse(overrides)])
    outline, registry = first.outline, composer.registry
    manifest = Manifest(
        overrides=list(overrides),
        sources=sources_of(composer),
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
            manifest.jobs = each_once(jobs)
            if all(job.skipped for job in manifest.jobs):
                raise UsageError(f"No job of this sweep can run. {manifest.jobs[0].skipped}")
        if requested:
            _check_unused(Path(requested).expanduser())
        poll = stack.enter_context(deferred_signals())
        claim = stack.enter_context(claimed(requested, first.choices.get("experiment", "sweep")))
        with claim.given_up_on_failure():
            manifest.write(claim.path)
        _log.info(f"The sweep's folder is {claim.path}")
        for job in manifest.jobs:
            if job.skipped:
                _log.info(f"Job {job.id} ({job.name}) is skipped: {job.skipped}")
        _carry_out(claim.path, manifest, composer, poll)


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
        composer = composer_of(manifest, registry) if manifest.search else Composer(registry)
        manifest.write(folder)
        _carry_out(folder, manifest, composer, stack.enter_context(deferred_signals()))


def _check_unused(folder: Path) -> None:
    """Any number may become a job's folder, as seeds or trials are added."""
    check_unused(folder)
    for inside in folder.glob("[0-9]*"):
        if inside.name.isdigit():
            check_unused(inside)


def _unfinished(folder: Path, manifest: Manifest) -> list[Entry]:
    states = (job_state(folder, job) for job in manifest.jobs)
    return [state.job for state in states if state.status not in ("finished", "skipped")]


def _carry_out(folder: Path, manifest: Manifest, composer: Composer, poll: Poll) -> None:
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
        raise TrainingError(
            f"{left:,} of {counted(statuses.total(), 'job')} {what}. Each one's output.log has "
            f"any traceback.{'' if manifest.search else f' To try again: {resume}'}"
        )
    if not statuses["finished"]:
        raise TrainingError("No job could run.")


def _show_jobs(folder: Path, manifest: Manifest) -> collections.Counter[str]:
    states = [job_state(folder, job) for job in manifest.jobs]
    _log.info(f"\n{table(states)}")
    return collections.Counter(state.status for state in states)


def _report(folder: Path) -> None:
    # Here, so that a mistake in a sweep is named quickly.
    from rlfw.report.comparison import compare
    from rlfw.report.output import PAGE, save
    from rlfw.report.text import text

    report = compare([folder])
    _log.info(f"\n{text(report)}\n")
    save(report, folder / PAGE)
    _log.info(f"Its curves are in {folder / PAGE}")
