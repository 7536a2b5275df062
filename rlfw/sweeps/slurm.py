"""Checks what goes into a sweep's Slurm script, and asks Slurm about its jobs."""

import re
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlfw.core.errors import UsageError

_SECONDS_PER_QUESTION = 10.0
_LINE_BREAK = re.compile(r"[\x00-\x1f]")
_REWRITTEN = re.compile(r"[\x00-\x1f\\]|%\d*[%A-Za-z]")


def check_script(launcher: Mapping[str, Any], sweep: Path) -> None:
    """An #SBATCH line cannot quote a line break, and Slurm and submitit fill in patterns."""
    if found := _REWRITTEN.search(path := str(sweep.resolve())):
        raise UsageError(
            f"Slurm cannot use the folder {path!r}, since it would read {found[0]!r} as more than "
            "a part of its name. Give run.dir a path without that."
        )
    for name, value in launcher.items():
        texts = [*value, *value.values()] if isinstance(value, Mapping) else [value]
        if any(isinstance(text, str) and _LINE_BREAK.search(text) for text in texts):
            raise UsageError(f"hydra.launcher.{name} must be one line of text.")


class Queue:
    """submitit can tell about jobs only on a cluster that keeps accounts."""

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
