import re
import tomllib
from pathlib import Path

import pytest

from rlfw.debug.doctor import packages
from rlfw.debug.doctor.checks import check_memory, diagnose_memory
from rlfw.debug.doctor.packages import MODULES, check_packages


@pytest.fixture(autouse=True)
def _few_packages(monkeypatch):
    few = {name: MODULES[name] for name in ("xxhash", "matplotlib", "tqdm", "tzdata")}
    monkeypatch.setattr(packages, "MODULES", few)


def test_doctor_knows_every_dependency():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert {re.match(r"[\w-]+", line)[0] for line in project["dependencies"]} == {*MODULES}


def test_the_packages_after_one_that_crashes_are_still_tried(shadow):
    shadow("xxhash", "import os; os.abort()")
    shadow("matplotlib", "print('noise'); raise OSError('no libavcodec')")
    crash, error = check_packages(60).problems
    assert (crash.severity, "--no-deps xxhash==" in crash.command) == ("fail", True)
    assert (error.severity, "no libavcodec" in error.message) == ("warn", True)


def test_a_missing_package_is_named_once_with_the_versions_to_install(shadow, monkeypatch):
    shadow("xxhash")
    shadow("matplotlib", "import xxhash")
    real = packages.version
    monkeypatch.setattr(packages, "version", lambda name: None if name == "xxhash" else real(name))
    (problem,) = check_packages(60).problems
    assert problem.message == "xxhash is not installed."
    assert "'xxhash>=" in problem.command


def test_a_version_that_rlfw_does_not_ask_for_is_a_warning(shadow, tmp_path):
    shadow("matplotlib", "")
    record = tmp_path / "shadows/keras-2.15.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: keras\nVersion: 2.15.0\n")
    (problem,) = check_packages(60).problems
    assert (problem.severity, problem.message[:15]) == ("warn", "keras is 2.15.0")


def test_little_memory_is_a_note_and_a_missing_psutil_a_failure(shadow):
    assert diagnose_memory(16 * 10**9, 32 * 10**9).summary == "16.0 GB free of 32.0 GB"
    assert "buffer.compress=true" in diagnose_memory(4 * 10**9, 32 * 10**9).problems[0].command
    shadow("psutil")
    assert check_memory(60).status == "fail"
