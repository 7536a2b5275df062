"""Asks Slurm about a sweep's jobs. submitit can tell only on a cluster that keeps accounts."""

import subprocess
import time

_SECONDS_PER_QUESTION = 10.0


class Queue:
    def __init__(self, name: str) -> None:
        self.name = name
        self._asked = -_SECONDS_PER_QUESTION
        self._holds = False
        self.has_held = False

    def holds_jobs(self, *, now: bool = False) -> bool:
        """Whether any is pending or running. If Slurm does not answer, its last answer stands."""
        if now or time.monotonic() - self._asked >= _SECONDS_PER_QUESTION:
            self._asked = time.monotonic()
            command = ["squeue", "--noheader", "--format=%i", f"--name={self.name}"]
            try:
                listed = subprocess.run(command, capture_output=True, check=True, timeout=60)
            except (OSError, subprocess.SubprocessError):
                return self._holds
            self._holds = bool(listed.stdout.strip())
            self.has_held |= self._holds
        return self._holds
