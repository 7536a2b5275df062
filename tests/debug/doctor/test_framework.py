import sys

import pytest

from rlfw.debug.doctor import framework
from rlfw.debug.doctor.child import Failure, ProbeResult
from rlfw.debug.doctor.framework import check_tensorflow, diagnose_devices, diagnose_tensorflow

BUILD = {"version": "2.22.0", "has_cuda": True, "cuda": "12.5.1"}
SOUND = {"build": BUILD, "stage": "tf-agents", "tf_agents": True, "gpus": ["A", "B"]}
WRAPPED = """
try:
    raise ImportError("libstdc++.so.6: version GLIBCXX not found")
except ImportError as error:
    raise ImportError("Traceback (most recent call last): ...") from error
"""
NO_AVX = "import os; os.write(2, b'library was compiled to use AVX instructions'); os.abort()"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import signal; signal.raise_signal(signal.SIGILL)", "AVX"),
        (NO_AVX, "AVX"),
        ("import signal; signal.raise_signal(signal.SIGSEGV)", "Segmentation fault"),
        ("raise SystemExit(0)", "ended with status 0"),
        (WRAPPED, "does not work: ImportError: libstdc++.so.6: version GLIBCXX not found."),
        ("import absent_dependency", "install 'tensorflow<"),
        (None, "--force-reinstall --no-deps tensorflow=="),
    ],
)
def test_a_tensorflow_that_does_not_import_is_a_finding(shadow, code, words):
    shadow("tensorflow", code)
    tensorflow, devices = check_tensorflow(60)
    (problem,) = tensorflow.problems
    assert (tensorflow.status, devices.summary) == ("fail", "unknown")
    assert words in f"{problem.message} {problem.command}"


def test_a_tensorflow_that_hangs_is_stopped(shadow):
    shadow("tensorflow", "import signal; signal.pause()")
    (problem,) = check_tensorflow(0.5)[0].problems
    assert (problem.severity, "no answer in 0.5 s" in problem.message) == ("fail", True)


def test_gpus_that_work_are_named_and_nothing_is_diagnosed():
    devices = diagnose_devices(ProbeResult(SOUND), 60)
    assert (devices.status, devices.summary[:24]) == ("ok", "2 GPUs: gpu:0 A, gpu:1 B")


def test_a_gpu_that_is_seen_and_cannot_compute_is_a_failure_of_the_devices():
    result = ProbeResult(SOUND | {"stage": "gpu"}, Failure("error", "libdevice not found"))
    devices = diagnose_devices(result, 60)
    assert (diagnose_tensorflow(result).status, devices.status) == ("ok", "fail")
    assert "libdevice" in devices.problems[0].message


@pytest.mark.parametrize(("minor", "command"), [(11, "tf-agents"), (12, "--no-deps tf-agents")])
def test_tf_agents_may_be_missing(monkeypatch, minor, command):
    fake = type("Python", (), {"version_info": (3, minor), "executable": sys.executable})
    monkeypatch.setattr(framework, "sys", fake)
    check = diagnose_tensorflow(ProbeResult(SOUND | {"tf_agents": False}))
    assert (check.status, command in check.problems[0].command) == ("note", True)


def test_tf_agents_may_not_be_broken_since_the_default_buffer_imports_it():
    check = diagnose_tensorflow(
        ProbeResult(SOUND, Failure("error", "No module", missing="tf_keras"))
    )
    assert (check.status, "tf-keras" in check.problems[0].command) == ("fail", True)
