"""Tiny sweeps, and ways to watch their folders."""

import json
import time
from pathlib import Path

import pytest
import yaml

from tests.fakes import TINY_BANDIT, TINY_DQN, start

FORKS_JOBS = pytest.mark.xdist_group("sweeps")
"""Keeps tests in one process, so that only one starts the server that jobs are forked from."""
QUICK = ["eval.episodes=0", "run.xla=false"]
BANDIT = ["env=bandit", "run.steps=500", *TINY_BANDIT, *QUICK]
RANDOM = ["env=bandit", "agent=random", "run.steps=10", *QUICK]
UNRULY = [
    "env=gym",
    "env.id=tests.unruly_env:Unruly-v0",
    "env.num_envs=2",
    "run.steps=1000",
    "run.log_every=8",
    *TINY_DQN,
    *QUICK,
]


def begin(*arguments, **options):
    """`rlfw ARGUMENTS` in a process of its own, which can import the tests' env."""
    return start(*arguments, PYTHONPATH=str(Path(__file__).parents[2]), **options)


def summary(folder):
    file = Path(folder, "summary.json")
    return json.loads(file.read_text()) if file.exists() else {}


def config(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


def jobs(sweep):
    return yaml.safe_load(Path(sweep, "sweep.yaml").read_text())["jobs"]


def statuses(sweep):
    return [summary(Path(sweep, str(job["id"]))).get("status") for job in jobs(sweep)]


def wait_for(condition, process=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def is_dawdling(folder):
    """Whether the job has learned something, and has reached the steps that take long."""
    file = Path(folder, "metrics.jsonl")
    lines = file.read_text().splitlines(keepends=True) if file.exists() else []
    return any(json.loads(line)["step"] >= 56 for line in lines if line.endswith("\n"))
