"""A job's own process, which starts or resumes the run, and records a failure.

Each job has a new process, so nothing of one reaches the next: no memory, no setting of
TensorFlow's, and no crash. All are forked from a server that has imported TensorFlow and has not
started it, which saves each job that import.
"""

import contextlib
import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing.context import ForkServerContext
from pathlib import Path
from typing import Any, TypeVar

from rlfw.config.composition import Composed
from rlfw.config.discovery import default_registry
from rlfw.config.plugins import sound
from rlfw.config.registry import GROUPS
from rlfw.config.saved import without_missing_trackers
from rlfw.config.schema import resolve
from rlfw.core.errors import StorageError, UsageError
from rlfw.machine.process import add_flag
from rlfw.storage.lock import InUseError, locked
from rlfw.storage.run_folder import RunFolder
from rlfw.training.resume import resume_job
from rlfw.training.run import run_job
from rlfw.training.signals import Interrupted

_T = TypeVar("_T")


def forkserver() -> ForkServerContext:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rlfw.sweeps.preload"])
    return context


def call_in_subprocess(function: Callable[..., _T], *arguments: Any) -> _T:
    """Calls `function` in a forked process, which keeps TensorFlow out of the sweep's own."""
    with ProcessPoolExecutor(1, forkserver()) as pool:
        return pool.submit(function, *arguments).result()


@dataclass(frozen=True)
class JobRequest:
    """All that a job's process needs to start or resume its run."""

    folder: Path
    config: dict[str, Any]
    """The config to start with, if the job has not begun."""
    amendments: Sequence[str]
    """The overrides to resume with, if it has."""
    plugins: Sequence[Any] = ()
    working_folder: Path | None = None

    def record_failure(self, error: str) -> None:
        """Writes a failure that the run itself could not record to the job's summary."""
        folder = RunFolder(self.folder)
        with contextlib.suppress(OSError, StorageError, InUseError), locked(self.folder):
            summary = folder.read_summary() or {"steps": 0}
            if summary.get("status") == "finished":  # Only its extension has failed.
                with folder.output_file.open("a") as output:
                    print(f"warning: The run could not be extended. {error}", file=output)
                return
            if not folder.config_file.exists():
                folder.write_config(self.config)
            folder.write_summary(summary | {"status": "failed", "error": error}, last=True)


def job_main(request: JobRequest, environment: Mapping[str, str], compiled: Path | None) -> None:
    """Runs a job in this process, with `environment` in place of the fork server's older one.

    XLA keeps what it compiles in the folder `compiled`, and looks there first.
    """
    for name in os.environ.keys() - environment.keys():
        if not name.startswith(("TF_", "KERAS_")):  # The server set those for its import.
            del os.environ[name]
    os.environ.update(environment)
    # A job that resumes has the threads that it began with, which need not be the others'.
    if compiled and not RunFolder(request.folder).config_file.exists():
        add_flag("TF_XLA_FLAGS", f'--tf_xla_persistent_cache_directory="{compiled}"')
    request.folder.mkdir(exist_ok=True)
    with RunFolder(request.folder).output_file.open("ab") as output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    faulthandler.enable()
    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
    try:
        _train(request)
    except Interrupted as interruption:
        sys.exit(interruption.exit_status)
    except InUseError as error:
        print(f"warning: {error}", file=sys.stderr)
    except BaseException as error:
        traceback.print_exc()
        plain = isinstance(error, UsageError)
        request.record_failure(str(error) if plain else f"{type(error).__name__}: {error}")
        sys.exit(1)


def _train(request: JobRequest) -> None:
    registry = default_registry(sound(request.plugins), request.working_folder, quiet=True)
    if RunFolder(request.folder).config_file.exists():
        resume_job(request.folder, request.amendments, registry)
    else:
        choices = {group: request.config[group]["name"] for group in GROUPS}
        run_job(
            Composed(resolve(without_missing_trackers(request.config, registry), registry), choices)
        )


def _stop_when_orphaned() -> None:
    """Has the job save a checkpoint and release its folder after `kill -9` of the sweep."""
    if parent := multiprocessing.parent_process():
        parent.join()
        while True:  # A job that is still starting ignores the signal.
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.2)
