"""What a launcher runs for each job: it starts the job's process, and passes signals on to it."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from rlfw.storage.lock import InUseError, is_locked, locked
from rlfw.storage.manifest import Entry, Manifest
from rlfw.storage.run_folder import RunFolder
from rlfw.sweeps.job_process import JobRequest, forkserver, job_main
from rlfw.sweeps.progress import job_state
from rlfw.tracking.settings import LONGEST_NAME

KEEP_RUNNING = "go"
_POLL_SECONDS = 0.2
# Slurm sends SIGTERM to a job that it preempts, and may then send submitit's signal.
_SECONDS_FOR_SECOND_SIGNAL = 3.0


class LaunchCancelled(BaseException):
    """Ends a launcher's work at once. Hydra would swallow an `Exception`, and go on."""


@dataclass(frozen=True)
class Task:
    """Hydra's task function, which runs one job. It is small, since launchers pickle it."""

    sweep: Path
    """The sweep's folder, as an absolute path."""
    scratch: Path | None = None
    """A local sweep's temporary folder. Its jobs stop when the file `KEEP_RUNNING` goes."""
    threads: int | None = None
    gpus: tuple[str, ...] = ()
    """The GPUs to share out, as CUDA_VISIBLE_DEVICES names them."""

    def __call__(self, launched: Mapping[str, int]) -> None:
        """Runs the job that `launched` names, in a worker process of Hydra's launcher."""
        worker = WorkerSignals.of_this_process()
        manifest = Manifest.read(self.sweep)
        job = manifest.jobs[launched["job"]]
        self._run(manifest, job, worker.signals)
        if job_state(self.sweep, job).status not in ("finished", "failed"):
            worker.requeue_or_exit()

    def run_serially(self, manifest: Manifest, jobs: Sequence[Entry]) -> None:
        for job in jobs:
            self._run(manifest, job, set())

    def _run(self, manifest: Manifest, job: Entry, signals: set[int]) -> None:
        """Runs a job to its end, or until `signals`, which a handler may add to, is not empty."""
        if self.scratch and not self.scratch.exists():
            raise LaunchCancelled

        def stopping() -> bool:
            return bool(signals or (self.scratch and not (self.scratch / KEEP_RUNNING).exists()))

        request = self._request(manifest, job)
        while not stopping() and is_locked(request.folder):
            time.sleep(_POLL_SECONDS)
        if stopping() or job_state(self.sweep, job).status == "finished":
            return
        with self._gpu(request.config["device"]) as environment:
            compiled = self._compiled_code_folder(request.config, environment)
            process = forkserver().Process(
                target=job_main, args=(request, dict(os.environ) | environment, compiled)
            )
            process.start()
            while process.exitcode is None:
                if stopping():
                    process.terminate()
                process.join(_POLL_SECONDS)
        summary = RunFolder(request.folder).read_summary()
        if summary.get("status", "running") == "running" and not stopping():
            request.record_failure(_describe_exit(process.exitcode))
        process.close()

    def _request(self, manifest: Manifest, job: Entry) -> JobRequest:
        assert job.config
        folder, run, wandb = self.sweep / str(job.id), job.config["run"], job.config["wandb"]
        name = " ".join(filter(None, (wandb["name"], job.name)))
        group = wandb["group"] or self.sweep.name[:LONGEST_NAME]
        config = job.config | {
            "run": run | {"dir": str(folder), "threads": run["threads"] or self.threads},
            "wandb": wandb | {"name": name, "group": group},
        }
        return JobRequest(
            folder, config, manifest.amendments, manifest.plugins, manifest.working_folder
        )

    def _compiled_code_folder(
        self, config: Mapping[str, Any], gpu: Mapping[str, str]
    ) -> Path | None:
        """Jobs share XLA's code if they agree in all that it depends on besides the graph."""
        run = config["run"]
        key = repr((config["device"], run["threads"], run["deterministic"], gpu))
        return self.scratch and self.scratch / f"xla-{xxhash.xxh64_hexdigest(key.encode())}"

    @contextlib.contextmanager
    def _gpu(self, device: str) -> Iterator[dict[str, str]]:
        """Locks the first free GPU slot, and yields its variables. Slots go round the GPUs."""
        if not (self.gpus and self.scratch and device in ("auto", "gpu")):
            yield {}
            return
        with contextlib.ExitStack() as stack:
            for slot in itertools.count():
                (folder := self.scratch / str(slot)).mkdir(exist_ok=True)
                with contextlib.suppress(InUseError):
                    if not is_locked(folder):
                        stack.enter_context(locked(folder))
                        break
            yield {"CUDA_VISIBLE_DEVICES": self.gpus[slot % len(self.gpus)]}


def _describe_exit(status: int) -> str:
    if status == -signal.SIGKILL:
        return "The process was killed by SIGKILL, as happens when memory runs out."
    if status < 0:
        return f"The process died: {signal.strsignal(-status)}."
    return f"The process exited with status {status} before the run had ended."


class WorkerSignals:
    """Records the signals of a joblib or submitit worker, so that its job can save itself first."""

    def __init__(self) -> None:
        self.signals: set[int] = set()
        self._requeue: tuple[int, Any] | None = None
        # joblib runs a sweep of one job at a time in a thread of the sweep's own process.
        if threading.current_thread() is not threading.main_thread():
            return
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._record)
        if "submitit.core.submission" in sys.modules and "SUBMITIT_EXECUTOR" in os.environ:
            name = sys.modules["submitit"].JobEnvironment.USR_SIG
            number = signal.Signals[f"SIG{name}"]
            self._requeue = number, signal.signal(number, self._record)
        elif multiprocessing.parent_process() or multiprocessing.get_start_method(True) == "loky":
            # A job's process would not know joblib's own way of starting processes.
            multiprocessing.set_start_method("forkserver", force=True)
            threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()

    @staticmethod
    @functools.cache
    def of_this_process() -> "WorkerSignals":
        return WorkerSignals()

    def requeue_or_exit(self) -> None:
        """Under submitit, requeues a job that was stopped, or exits so that Slurm can."""
        if not self._requeue:
            return
        number, requeue = self._requeue
        deadline = time.monotonic() + _SECONDS_FOR_SECOND_SIGNAL
        while number not in self.signals and time.monotonic() < deadline:
            time.sleep(0.1)
        if number in self.signals:
            requeue(number, None)
        if signal.SIGTERM in self.signals:
            sys.exit(128 + signal.SIGTERM)  # To return would tell the sweep that the job is over.

    def _record(self, number: int, frame: object) -> None:
        self.signals.add(number)


def _exit_with_parent(parent: int) -> None:
    """Exits when `parent` does. joblib's workers would go on with the jobs that they were given."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)
