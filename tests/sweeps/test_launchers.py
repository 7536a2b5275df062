"""Sweeps through joblib, and through submitit's stand-in for Slurm."""

import os
import signal
from pathlib import Path

import psutil
import pytest

from rlfw.machine.devices import count_cores
from tests.runs import ending
from tests.sweeps.folders import UNRULY, begin, is_dawdling, statuses, summary, wait_for


def family(process):
    return psutil.Process(process.pid).children(recursive=True)


@pytest.mark.slow
def test_parallel_jobs_share_the_cores_stop_on_ctrl_c_and_equal_lone_runs(cli):
    Path("dawdle").touch()
    parallel = ["launcher=parallel", "hydra.launcher.n_jobs=2", "device=cpu"]
    process = begin("run", "-m", *UNRULY, *parallel, "seed=0,1,2", "run.dir=sweep")
    wait_for(lambda: is_dawdling("sweep/0") and is_dawdling("sweep/1"), process)
    everyone = family(process)
    for pid in (process.pid, *(one.pid for one in everyone)):  # As a terminal does.
        os.kill(pid, signal.SIGINT)
    out, err = process.communicate()
    assert (process.returncode, err) == (130, "")
    assert statuses("sweep") == ["interrupted", "interrupted", None]
    assert "2 at a time" in out
    assert "Training for" not in out

    Path("dawdle").unlink()
    assert cli("resume", "sweep", "launcher=serial").status == 0
    threads = max(1, count_cores() // 2)
    assert summary("sweep/1")["hardware"]["threads"] == threads
    cli("run", "-m", *UNRULY, "seed=1", f"run.threads={threads}", "run.dir=alone")
    assert ending(Path("sweep/1")) == ending(Path("alone/0"))


@pytest.mark.slow
def test_a_parallel_job_that_crashes_takes_no_other_with_it():
    parallel = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "run.dir=sweep"]
    process = begin("run", "-m", *UNRULY, *parallel, "env.kwargs.fault=segfault,null,raise")
    process.communicate()
    assert (process.returncode, statuses("sweep")) == (1, ["failed", "finished", "failed"])


@pytest.mark.slow
def test_a_preempted_job_checkpoints_requeues_and_ends_as_if_unbroken(train):
    Path("dawdle").touch()
    process = begin("run", *UNRULY, "hydra/launcher=submitit_local", "run.dir=sweep")
    wait_for(lambda: is_dawdling("sweep/0"), process)
    (task,) = (one for one in family(process) if "submitit.core._submit" in one.cmdline())
    for number in (signal.SIGTERM, signal.SIGUSR2):
        for one in (task, *task.children(recursive=True)):  # As Slurm does.
            one.send_signal(number)
    stopped = wait_for(lambda: summary("sweep/0").get("checkpoint_step"), process)
    Path("dawdle").unlink()
    _, err = process.communicate()

    assert (process.returncode, err) == (0, "")
    assert 56 <= stopped < 1000
    assert summary("sweep/0")["resumed_from"] == [stopped]
    assert ending(Path("sweep/0")) == ending(train(*UNRULY).folder)
    assert not list(Path("sweep").rglob("*.pkl"))


def test_slurm_is_refused_where_there_is_none(train, monkeypatch):
    monkeypatch.setenv("PATH", "")
    sweep = train("launcher=slurm")
    assert (sweep.status, "sbatch is not on this machine" in sweep.err) == (2, True)
