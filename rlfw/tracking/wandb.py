"""Logs to W&B through a process of its own, which can be slow, hang or die at no cost to the run.

`wandb_sender` is the other end. Each message, either way, is a line of JSON.
"""

import contextlib
import json
import logging
import os
import queue
import shlex
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from rlfw.tracking.settings import WandbRunSettings
from rlfw.tracking.tracker import Row

Client = subprocess.Popen[str]

# For starting the client and writing its files, besides the time that the server gets.
_OVERHEAD_SECONDS = 5.0
# Waking the client for each row would cost the run more than the rows do.
_SECONDS_PER_BATCH = 2.0
_CLIENT_STOPPED = "The client has stopped. Its output is in run.log."

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def client_process(settings: WandbRunSettings) -> Iterator[Client | None]:
    """Starts W&B's client process, or yields None if W&B is off.

    Enter this early, so that the client's imports overlap with TensorFlow's.
    """
    client = None
    mode = os.environ.get("WANDB_MODE") if settings.mode == "auto" else settings.mode
    if mode != "disabled":
        try:
            client = subprocess.Popen(
                # Without -P, this file would stand in for the package wandb.
                [sys.executable, "-P", str(Path(__file__).with_name("wandb_sender.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,  # Out of Ctrl-C's reach, and with no terminal to prompt on.
            )
        except OSError as error:
            _log.warning(f"W&B's client cannot start, and the run goes on without it. {error}")
    try:
        yield client
    finally:
        if client and client.poll() is None:
            client.kill()
            client.wait()


def sync_command(folder: Path, runs: str = "") -> str | None:
    """Returns the command that uploads the offline runs of `folder`, or its subfolders `runs`."""
    pattern = str(Path(runs, "wandb", "offline-run-*"))
    if any(folder.glob(pattern)):
        return f"wandb sync {shlex.quote(str(folder))}/{pattern}"
    return None


class Wandb:
    """A tracker that sends rows to the client process from a thread, and logs its replies."""

    def __init__(
        self,
        client: Client,
        settings: WandbRunSettings,
        folder: Path,
        run_id: str,
        config: Mapping[str, Any],
        outcome: Callable[[], Mapping[str, Any]],
    ) -> None:
        """`outcome` returns the run's `summary`, and the paths of any `video` and `policy`."""
        self._exit_timeout, self._outcome = 2 * settings.timeout + _OVERHEAD_SECONDS, outcome
        self._process = client
        self._closing = threading.Event()
        self._outbox: queue.SimpleQueue[Mapping[str, Any]] = queue.SimpleQueue()
        self._outbox.put(
            vars(settings) | {"folder": str(folder), "id": run_id, "config": dict(config)}
        )
        threading.Thread(target=self._write, name="rlfw-wandb", daemon=True).start()
        self._reader = threading.Thread(target=self._read, name="rlfw-wandb", daemon=True)
        self._reader.start()

    def log(self, row: Row) -> None:
        if self._process.poll() is not None:
            raise RuntimeError(_CLIENT_STOPPED)
        self._outbox.put({"row": row})

    def advance(self, step: int) -> None:
        """Does nothing, since only rows are sent."""

    def close(self) -> None:
        outcome: Mapping[str, Any] = {}
        try:
            outcome = self._outcome()
        finally:
            self._outbox.put({"outcome": outcome})
            self._closing.set()
        try:
            status = self._process.wait(self._exit_timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"The client did not end in {self._exit_timeout:g} s.") from None
        self._reader.join(1)
        if status:
            raise RuntimeError(_CLIENT_STOPPED)

    def _write(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError), self._process.stdin as stream:
            message: Mapping[str, Any] = {}
            while "outcome" not in message:
                message = self._outbox.get()
                print(json.dumps(message, default=str), file=stream)
                if self._outbox.empty():
                    stream.flush()
                    self._closing.wait(_SECONDS_PER_BATCH)

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            for line in stream:
                try:
                    level, text = json.loads(line)["rlfw"]
                except (ValueError, KeyError, TypeError):
                    level, text = logging.DEBUG, f"W&B: {line.rstrip()}"
                _log.log(level, text)
