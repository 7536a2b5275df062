import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import rlfw
from rlfw.cli import doctor
from rlfw.core.errors import UsageError
from rlfw.debug.doctor.findings import Check, Problem
from rlfw.machine.devices import choose_gpu


@pytest.mark.slow
def test_this_machine_can_train_with_its_gpus_hidden(cli, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    done = cli("doctor", "--json")
    report = json.loads(done.out)
    checks = report["checks"]
    assert (done.status, report["ok"], done.err) == (0, True, "")
    assert checks["versions"]["facts"]["rlfw"] == rlfw.__version__
    assert checks["roms"]["facts"]["games"] > 100
    assert checks["roms"]["facts"]["breakout_steps"]
    assert checks["wandb"]["facts"]["auto"] == "disabled"
    assert checks["devices"]["problems"][-1]["code"] in ("hidden", "macos")


@pytest.mark.slow
def test_with_no_dependency_installed_it_still_reports(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    done = subprocess.run(
        [tmp_path / "bare/bin/python", "-m", "rlfw", "doctor", "--json"],
        env=os.environ | {"PYTHONPATH": str(Path(rlfw.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    report = json.loads(done.stdout)
    assert (done.returncode, report["ok"], "Traceback" in done.stderr) == (1, False, False)
    assert report["checks"]["versions"]["problems"][0]["message"] == "numpy is not installed."


def test_the_text_is_aligned_and_a_failure_gives_status_1(cli, monkeypatch):
    problem = Problem("damaged_roms", "It is\ndamaged.", "mend it", "fail")
    checks = [Check("memory", "plenty"), Check("roms", "none", [problem])]
    monkeypatch.setattr(doctor, "run_checks", lambda seconds: checks)
    done = cli("doctor")
    assert (done.status, done.err) == (1, "error: Training needs what failed above: roms.\n")
    assert done.out.splitlines() == [
        "ok    memory      plenty",
        "fail  roms        none",
        "                  - It is damaged.",
        "                    $ mend it",
    ]


@pytest.mark.parametrize("seconds", ["0", "nan", "inf"])
def test_a_time_limit_must_be_positive(cli, seconds):
    assert cli("doctor", "--timeout", seconds).status == 2


def test_a_run_that_finds_no_gpu_points_to_doctor():
    with pytest.raises(UsageError, match="rlfw doctor"):
        choose_gpu("gpu", 0)
