"""What a launcher runs for each job: it starts the job's process, and passes a stop on to it."""

import contextlib
import itertools
import os
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlfw.storage.lock import InUseError, is_locked, locked
from rlfw.storage.manifest import Entry, Manifest
from rlfw.storage.run_folder import RunFolder
from rlfw.sweeps.job_process import Order, carry_out
from rlfw.sweeps.processes import job_processes
from rlfw.sweeps.states import job_state
from rlfw.sweeps.worker import Worker
from rlfw.tracking.settings import LONGEST_NAME

GO = "go"
_POLL_SECONDS = 0.2


class CalledOff(BaseException):
    """Ends a launcher's work at once. Hydra would swallow an `Exception`, and go on."""


@dataclass(frozen=True)
class Task:
    """It is sent to other processes and machines, so it holds little."""

    sweep: Path
    """The folder, as an absolute path."""
    scratch: Path | None = None
    """A local sweep's folder for talking to its tasks. Jobs run while it holds the file `GO`."""
    threads: int | None = None
    gpus: tuple[str, ...] = ()
    """The GPUs to share out, as CUDA_VISIBLE_DEVICES names them."""

    def __call__(self, launched: Mapping[str, int]) -> None:
        """For Hydra's launchers, in a process of theirs."""
        worker = Worker.of_this_process()
        manifest = Manifest.read(self.sweep)
        job = manifest.jobs[launched["job"]]
        self._run(manifest, job, worker.signals)
        if job_state(self.sweep, job).status not in ("finished", "failed"):
            worker.hand_back()

    def run_in_turn(self, manifest: Manifest, jobs: Sequence[Entry]) -> None:
        for job in jobs:
            self._run(manifest, job, set())

    def _run(self, manifest: Manifest, job: Entry, signals: set[int]) -> None:
        """`signals` are those that this process has had, to which a handler may add."""
        if self.scratch and not self.scratch.exists():
            raise CalledOff

        def stopping() -> bool:
            return bool(signals or (self.scratch and not (self.scratch / GO).exists()))

        order = self._order(manifest, job)
        while not stopping() and is_locked(order.folder):
            time.sleep(_POLL_SECONDS)
        if stopping() or job_state(self.sweep, job).status == "finished":
            return
        with self._gpu(order.config["device"]) as environment:
            process = job_processes().Process(
                target=carry_out, args=(order, dict(os.environ) | environment)
            )
            process.start()
            while process.exitcode is None:
                if stopping():
                    process.terminate()
                process.join(_POLL_SECONDS)
        summary = RunFolder(order.folder).read_summary()
        if summary.get("status", "running") == "running" and not stopping():
            order.record_failure(_death(process.exitcode))
        process.close()

    def _order(self, manifest: Manifest, job: Entry) -> Order:
        assert job.config
        folder, run, wandb = self.sweep / str(job.id), job.config["run"], job.config["wandb"]
        name = " ".join(filter(None, (wandb["name"], job.name)))
        group = wandb["group"] or self.sweep.name[:LONGEST_NAME]
        config = job.config | {
            "run": run | {"dir": str(folder), "threads": run["threads"] or self.threads},
            "wandb": wandb | {"name": name, "group": group},
        }
        return Order(folder, config, manifest.amendments, manifest.plugins, manifest.working_folder)

    @contextlib.contextmanager
    def _gpu(self, device: str) -> Iterator[dict[str, str]]:
        """Holds the first free slot. The slots go round the GPUs."""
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


def _death(status: int) -> str:
    if status == -signal.SIGKILL:
        return "Its process was killed by SIGKILL, as happens when memory runs out."
    if status < 0:
        return f"Its process died: {signal.strsignal(-status)}."
    return f"Its process exited with status {status} before the run had ended."
