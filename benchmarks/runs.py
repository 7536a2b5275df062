"""Runs rlfw as a user does, and reads the folders that it leaves."""

import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple


class Run(NamedTuple):
    summary: dict[str, Any]
    rows: list[dict[str, Any]]

    @classmethod
    def read(cls, folder: Path) -> "Run":
        lines = (folder / "metrics.jsonl").read_text().splitlines()
        return cls(json.loads((folder / "summary.json").read_text()), list(map(json.loads, lines)))

    def games(self) -> list[tuple[int, float]]:
        """The frame at which each training game ended, and its score."""
        skip = self.summary["frames"] // self.summary["steps"]
        ends = (row for row in self.rows if "train/return" in row)
        return [(skip * row["step"], row["train/return"]) for row in ends]


def rlfw(*arguments: str) -> None:
    subprocess.run(
        [sys.executable, "-m", "rlfw", *arguments], check=True, stdout=subprocess.DEVNULL
    )


def run(overrides: str, folder: Path) -> Run:
    rlfw("run", f"run.dir='{folder}'", *shlex.split(overrides))
    return Run.read(folder)


def sweep(overrides: str) -> list[Run]:
    """In parallel. The last key's values vary fastest."""
    with tempfile.TemporaryDirectory() as folder:
        rlfw("run", "-m", f"run.dir='{folder}'", "launcher=parallel", *shlex.split(overrides))
        jobs = sorted(Path(folder).glob("[0-9]*"), key=lambda job: int(job.name))
        return [Run.read(job) for job in jobs]


def listed(values: Iterable[float]) -> str:
    return ", ".join(f"{value:.1f}" for value in values)
