"""Hands a sweep's jobs to its launcher, and watches them until they end or a signal comes."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import OmegaConf, open_dict

from rlfw.config.composition import plugin_name
from rlfw.config.overrides import quoted
from rlfw.core.errors import UsageError, counted
from rlfw.machine import memory
from rlfw.machine.devices import count_cores
from rlfw.storage.manifest import Entry, Manifest
from rlfw.sweeps.planning import local_gpus
from rlfw.sweeps.progress import ProgressDisplay
from rlfw.sweeps.task import KEEP_RUNNING, LaunchCancelled, Task
from rlfw.training.signals import Aborted, Interrupted, Poll

_SERIAL, _JOBLIB = "BasicLauncher", "JoblibLauncher"
_SLURM, _SUBMITIT_LOCAL = "SlurmLauncher", "LocalLauncher"
_POLL_SECONDS = 0.25
_QUIET = ["hydra/job_logging=none", "hydra/hydra_logging=none", "hydra.output_subdir=null"]

_SQUEUE_SECONDS = 10.0
_LINE_BREAK = re.compile(r"[\x00-\x1f]")
_REWRITTEN = re.compile(r"[\x00-\x1f\\]|%\d*[%A-Za-z]")

# What a job takes besides its buffer.
_PROCESS_BYTES = 1.5e9

_log = logging.getLogger(__name__)


def runs_here(launcher: dict[str, Any]) -> bool:
    """Whether the launcher runs its jobs on this machine."""
    return plugin_name(launcher) in (_SERIAL, _JOBLIB, _SUBMITIT_LOCAL)


def check_launcher(launcher: dict[str, Any], sweep: Path) -> None:
    if plugin_name(launcher) in (_SLURM, _SUBMITIT_LOCAL):
        _check_slurm_script(launcher, sweep)
    if plugin_name(launcher) == _SLURM and not shutil.which("sbatch"):
        raise UsageError(
            "Slurm's sbatch is not on this machine. Start the sweep on the cluster's login node, "
            "or use launcher=parallel."
        )
    if launcher.get("n_jobs") == 0:
        raise UsageError("hydra.launcher.n_jobs=0 would run nothing. -1 runs as many as fit.")
    if (launcher.get("nodes", 1), launcher.get("tasks_per_node", 1)) != (1, 1):
        raise UsageError("A job is one process: hydra.launcher.nodes and tasks_per_node must be 1.")


class Launcher:
    """Runs a sweep's jobs with the launcher that its manifest names, and shows their progress."""

    def __init__(self, sweep: Path, manifest: Manifest, poll: Poll) -> None:
        self._sweep, self._manifest, self._poll = sweep.resolve(), manifest, poll
        self._settings, self._kind = manifest.launcher, plugin_name(manifest.launcher)
        self._queue = None
        if self._kind == _SLURM:
            self._queue = SlurmQueue(f"{self._settings['name']}-{manifest.id}")
        self._logged: set[str] = set()

    @property
    def concurrency(self) -> int:
        """About how many jobs can run at once."""
        if self._kind == _SERIAL:
            return 1
        if runs_here(self._settings):
            return n_jobs if (n_jobs := self._settings.get("n_jobs", -1)) > 0 else count_cores()
        return min(8, int(self._settings.get("array_parallelism", 8)))

    def wait_for_earlier(self, jobs: Sequence[Entry]) -> None:
        """Waits for jobs that an earlier command left in Slurm's queue."""
        if self._queue and self._queue.has_jobs(now=True):
            _log.info("Waiting for the sweep's jobs that are still in Slurm's queue.")
            with self._display(jobs) as display, self._stoppable(display, None):
                self._watch(display, self._queue.has_jobs)

    def run(self, jobs: Sequence[Entry]) -> None:
        if not jobs:
            return
        temporary = tempfile.TemporaryDirectory(prefix="rlfw-", ignore_cleanup_errors=True)
        with temporary as folder, self._display(jobs) as display:
            scratch = Path(folder)
            (scratch / KEEP_RUNNING).touch()
            launch = self._prepare(jobs, scratch)
            thread = threading.Thread(target=_launch_or_warn, args=[launch], daemon=True)
            thread.start()
            with self._stoppable(display, scratch, thread):
                self._watch(display, self._while_busy(thread))
            thread.join(3)  # submitit may still be reading the files that go next.
        if self._kind == _SUBMITIT_LOCAL or (self._queue and not self._queue.has_jobs(now=True)):
            for pickle in self._sweep.glob(".submitit/*/*.pkl"):
                pickle.unlink(missing_ok=True)

    def _display(self, jobs: Sequence[Entry]) -> contextlib.closing[ProgressDisplay]:
        return contextlib.closing(ProgressDisplay(self._sweep, jobs, self._logged))

    def _prepare(self, jobs: Sequence[Entry], scratch: Path) -> Callable[[], object]:
        """Returns a function that runs `jobs`, and blocks until they end."""
        settings, what = dict(self._settings), counted(len(jobs), "job")
        if self._kind == _SERIAL:
            task = Task(self._sweep, scratch)
            self._log_once(f"Running {what}, one after another.")
            return lambda: task.run_serially(self._manifest, jobs)
        if runs_here(settings):
            allocation, gpus = self._allocate(jobs)
            task = Task(self._sweep, scratch, allocation.threads, gpus)
            self._log_once(f"Running {what}, {allocation}.")
            if self._kind == _JOBLIB:
                settings |= {"n_jobs": allocation.jobs, "batch_size": 1}
        else:
            task = Task(self._sweep, threads=settings.get("cpus_per_task"))
            if self._queue:
                settings["name"] = self._queue.name
                what += f" to Slurm, named {self._queue.name}"
            self._log_once(f"Submitting {what}.")
        plugin = _hydra_launcher(self._sweep, task, settings)
        return lambda: plugin.launch([[f"+job={job.id}"] for job in jobs], initial_job_idx=0)

    def _allocate(self, jobs: Sequence[Entry]) -> tuple[Allocation, tuple[str, ...]]:
        configs = [job.config for job in jobs if job.config]
        gpus: tuple[str, ...] = ()
        if any(config["device"] in ("auto", "gpu") for config in configs):
            names = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
            gpus = tuple(names[n] if names[0] else str(n) for n in range(local_gpus()))
        machine = Machine(count_cores(), gpus, memory.free_bytes())
        threads = max(config["run"]["threads"] or 0 for config in configs) or None
        if self._kind == _SUBMITIT_LOCAL:  # It starts them all, whatever fits.
            return allocate(machine, len(jobs), len(jobs), threads=threads, buffer_bytes=0), gpus
        n_jobs, size = self._settings["n_jobs"], max(job.buffer_bytes for job in jobs)
        return allocate(machine, len(jobs), n_jobs, threads=threads, buffer_bytes=size), gpus

    def _while_busy(self, thread: threading.Thread) -> Callable[[], bool]:
        if not (queue := self._queue):
            return thread.is_alive
        queue.has_had_jobs = False
        # submitit gives up when one job is cancelled, and may wait for ever for one that has died.
        return lambda: (
            queue.has_jobs()
            or (thread.is_alive() and not queue.has_had_jobs)
            or queue.has_jobs(now=True)
        )

    def _watch(
        self, display: ProgressDisplay, busy: Callable[[], object], *, poll_signals: bool = True
    ) -> None:
        while True:
            started, going = time.monotonic(), busy()
            display.refresh()
            if poll_signals:
                self._poll()
            if not going:
                return
            # Looking at thousands of folders must not take the jobs' time.
            time.sleep(max(_POLL_SECONDS, min(10, 20 * (time.monotonic() - started))))

    @contextlib.contextmanager
    def _stoppable(
        self, display: ProgressDisplay, scratch: Path | None, thread: threading.Thread | None = None
    ) -> Iterator[None]:
        """On an interruption, lets local jobs save checkpoints. Slurm's jobs go on."""
        try:
            yield
        except Aborted:
            raise
        except Interrupted as signal:
            if scratch and thread and runs_here(self._settings):
                _log.info(f"{signal}: saving the running jobs. Ctrl-C quits at once, without that.")
                (scratch / KEEP_RUNNING).unlink()
                self._watch(display, lambda: display.running, poll_signals=False)
                shutil.rmtree(scratch, ignore_errors=True)
                thread.join(15 if self._kind != _SUBMITIT_LOCAL else 0)
            elif self._queue:
                name = shlex.quote(self._queue.name)
                _log.info(f"{signal}: Slurm's jobs go on. To stop them too: scancel --name={name}")
            raise

    def _log_once(self, line: str) -> None:
        """Logs a line unless it has been logged before, since a search launches many times."""
        if line not in self._logged:
            self._logged.add(line)
            _log.info(line)


def _hydra_launcher(sweep: Path, task: Task, settings: dict[str, Any]) -> Any:
    """Instantiates Hydra's launcher plugin, with a config in which a job is only its id.

    A job's settings come from the manifest, so an edit to a YAML file cannot change a waiting job.
    """
    # Hydra would read ${ in a path as an interpolation.
    folder = quoted(str(sweep).replace("${", "\\${"))
    overrides = [*_QUIET, f"hydra.sweep.dir={folder}", "hydra.sweep.subdir=."]
    with hydra.initialize(None, job_name="rlfw", version_base="1.3"):
        config = hydra.compose(None, overrides, return_hydra_config=True)
        loader = GlobalHydra.instance().config_loader()
    with open_dict(config):
        config.hydra.launcher = OmegaConf.create(settings)
    no_callbacks = cast(Any, Callback())
    return Plugins.instance().instantiate_launcher(HydraContext(loader, no_callbacks), task, config)


def _launch_or_warn(launch: Callable[[], object]) -> None:
    """Launches, and only warns of a launcher's error: the jobs' folders say how each one ended."""
    try:
        launch()
    except LaunchCancelled:
        pass
    except Exception as error:
        cause = "\n".join(str(error).strip().splitlines()[:6])
        _log.warning(f"The launcher stopped. {type(error).__name__}: {cause}")


def _check_slurm_script(launcher: Mapping[str, Any], sweep: Path) -> None:
    """Refuses line breaks, which #SBATCH cannot quote, and patterns that Slurm would expand."""
    if found := _REWRITTEN.search(path := str(sweep.resolve())):
        raise UsageError(
            f"Slurm cannot use the folder {path!r}, since it would read {found[0]!r} as more than "
            "a part of its name. Give run.dir a path without that."
        )
    for name, value in launcher.items():
        texts = [*value, *value.values()] if isinstance(value, Mapping) else [value]
        if any(isinstance(text, str) and _LINE_BREAK.search(text) for text in texts):
            raise UsageError(f"hydra.launcher.{name} must be one line of text.")


class SlurmQueue:
    """Asks `squeue` about a sweep's jobs. submitit can tell only if Slurm has accounting."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._queried_at = -_SQUEUE_SECONDS
        self._has_jobs = False
        self.has_had_jobs = False

    def has_jobs(self, *, now: bool = False) -> bool:
        """Whether any job is pending or running. If Slurm is silent, its last answer stands."""
        if now or time.monotonic() - self._queried_at >= _SQUEUE_SECONDS:
            self._queried_at = time.monotonic()
            command = ["squeue", "--noheader", "--format=%i", f"--name={self.name}"]
            try:
                listed = subprocess.run(command, capture_output=True, check=True, timeout=60)
            except (OSError, subprocess.SubprocessError):
                return self._has_jobs
            self._has_jobs = bool(listed.stdout.strip())
            self.has_had_jobs |= self._has_jobs
        return self._has_jobs


@dataclass(frozen=True)
class Machine:
    cores: int
    gpus: Sequence[str]
    """The GPUs that the jobs would use."""
    free_bytes: int


@dataclass(frozen=True)
class Allocation:
    jobs: int
    """How many jobs run at once."""
    threads: int | None
    """The threads of a job that sets no `run.threads`, or None for all the cores."""
    limit: str = ""
    """What limits `jobs`, if it is not the cores."""

    def __str__(self) -> str:
        each = f", with {counted(self.threads, 'thread')} each" if self.threads else ""
        why = f" ({self.limit})" if self.limit else ""
        return f"{self.jobs} at a time{each}{why}"


def allocate(
    machine: Machine, jobs: int, n_jobs: int, *, threads: int | None, buffer_bytes: int
) -> Allocation:
    """Divides a machine's cores, GPUs and memory among the jobs that run at once.

    `n_jobs` is joblib's: a number, or -1 for as many as fit, -2 for one fewer, and so on. `threads`
    and `buffer_bytes` are the most that any job needs.
    """
    count, limit = min(jobs, n_jobs), ""
    if n_jobs < 0:
        count = min(jobs, max(1, (machine.cores + 1 + n_jobs) // (threads or 1)))
        if 0 < len(machine.gpus) < count:
            count, limit = len(machine.gpus), "one per GPU; hydra.launcher.n_jobs sets more"
    fitting = max(1, int(machine.free_bytes // (buffer_bytes + _PROCESS_BYTES)))
    if fitting < count and (n_jobs < 0 or count * buffer_bytes > machine.free_bytes):
        count, limit = fitting, "no more fit in memory"
    each = threads or max(1, machine.cores // count)
    return Allocation(count, each if count > 1 else None, limit)
