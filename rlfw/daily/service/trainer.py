"""Runs `rlfw daily train` on the service's log at intervals, in a child process."""

import contextlib
import json
import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rlfw.core.errors import counted, escaped
from rlfw.logs.events.service_log import segments

_NICENESS = 10

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def training_every(
    seconds: float, model: Path, logs: Path, arguments: Sequence[str]
) -> Iterator[None]:
    """Trains in the background, one call at a time. Leaving ends a call, which changes nothing."""
    stopped, paths = threading.Event(), [str(model.absolute()), str(logs.absolute())]
    command = [sys.executable, "-m", "rlfw", "daily", "train", "--json", *paths, *arguments]

    def repeat() -> None:
        due = time.monotonic() + seconds
        while not stopped.wait(max(0, due - time.monotonic())):
            due = time.monotonic() + seconds
            try:
                if any(file.stat().st_size for file in segments(logs)):
                    _train(command, stopped)
            except (OSError, ValueError) as error:
                _log.warning(f"Training failed: {error}.")

    thread = threading.Thread(target=repeat, name="rlfw-trainer")
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def _train(command: Sequence[str], stopped: threading.Event) -> None:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, errors="replace"
    ) as child:
        os.setpriority(os.PRIO_PROCESS, child.pid, max(_NICENESS, os.nice(0)))
        while True:
            try:
                printed, warnings = child.communicate(timeout=0.2)
                break
            except subprocess.TimeoutExpired:
                if stopped.is_set():
                    child.terminate()
    if stopped.is_set():
        return
    for line in warnings.splitlines():
        _log.warning(f"Training: {escaped(line.removeprefix('warning: '))}")
    if child.returncode:
        _log.warning(f"Training ended with status {child.returncode}. The model stays as it was.")
        return
    result = json.loads(printed)
    rows = counted(sum(day["rows"] for day in result["days"]), "row")
    _log.info(f"Training learned {rows}. Waiting for rewards: {result['pending']:,}.")
