"""Whether the agents learn. Each figure is read from the folders of an ordinary sweep."""

import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_SEEDS = "seed=0,1,2,3,4"


class _Run(NamedTuple):
    summary: dict[str, Any]
    rows: list[dict[str, Any]]

    def column(self, name: str) -> list[float]:
        return [row[name] for row in self.rows if name in row]


def _sweep(overrides: str) -> list[_Run]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rlfw", "run", "-m", f"run.dir='{folder}'"]
        subprocess.run([*command, *shlex.split(overrides)], check=True, stdout=subprocess.DEVNULL)
        jobs = sorted(Path(folder).glob("[0-9]*"), key=lambda job: int(job.name))
        return [
            _Run(
                json.loads((job / "summary.json").read_text()),
                [json.loads(line) for line in (job / "metrics.jsonl").read_text().splitlines()],
            )
            for job in jobs
        ]


def _listed(values: list[float]) -> str:
    return ", ".join(f"{value:.1f}" for value in values)


def cartpole() -> Iterator[str]:
    runs = _sweep(f"env=cartpole {_SEEDS}")
    yield f"final evaluation by seed: {_listed([run.summary['eval_return'] for run in runs])}"


def breakout() -> Iterator[str]:
    overrides = "env=breakout env.protocol=nature agent.network=small agent.hidden_units=[256]"
    (run,) = _sweep(f"{overrides} run.steps=100000 eval.episodes=30")
    yield f"last 100 training games: {statistics.fmean(run.column('train/return')[-100:]):.1f}"
    yield f"final evaluation, 30 games: {run.summary['eval_return']:.1f}"


def regrets(overrides: str, seeds: int = 5) -> list[float]:
    runs = _sweep(f"{overrides} seed=range({seeds}) eval.episodes=0 launcher=parallel")
    return [run.summary["normalized_regret"] for run in runs]
