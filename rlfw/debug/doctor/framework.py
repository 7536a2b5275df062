"""Checks that TensorFlow, Keras and TF-Agents work, and on which devices."""

import dataclasses
import importlib
import importlib.util
import signal
import sys
from typing import Any

from rlfw.core.errors import counted
from rlfw.debug.doctor.child import Facts, Failure, ProbeResult, run_probe
from rlfw.debug.doctor.findings import Check, Problem
from rlfw.debug.doctor.gpu import Build, detect_build, detect_driver, detect_host, why_no_gpu
from rlfw.debug.doctor.packages import repair_command, requirement, version
from rlfw.machine.installation import install_line, pip

_SETTINGS = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def check_tensorflow(seconds: float) -> list[Check]:
    result = run_probe(_probe, seconds=seconds, environment=_SETTINGS)
    return [diagnose_tensorflow(result), diagnose_devices(result, seconds)]


def diagnose_tensorflow(result: ProbeResult) -> Check:
    facts, failure = result.facts, result.failure
    stage = facts.get("stage", "tensorflow")
    if failure and stage in ("tensorflow", "keras"):
        return Check("tensorflow", "does not work", [_broken(stage, failure, result.log)])
    build = Build(**facts["build"])
    kind = f"built for CUDA {build.cuda or ''}".strip() if build.has_cuda else "a CPU-only build"
    problems = []
    if failure and stage == "tf-agents":
        problems.append(_broken(stage, failure, result.log))
    elif not facts["tf_agents"]:
        problems.append(_without_tf_agents())
    summary = f"{build.version}, {kind}; computes on the CPU"
    return Check("tensorflow", summary, problems, {"tf_agents": facts.get("tf_agents", False)})


def _broken(package: str, failure: Failure, log: str) -> Problem:
    # TensorFlow aborts with these words where it notices before the processor does.
    lacking = "compiled to use" in log and failure.kind == "crash"
    if lacking or f"signal {signal.SIGILL.value} " in failure.detail:
        message = (
            f"{package} does not load: {failure.detail}. It uses instructions, such as AVX, that "
            "this processor lacks. In a virtual machine, choose the host's CPU type. Under "
            "emulation, use a Python for the real processor. To see whether it has AVX:"
        )
        return Problem("instructions", message, "grep -o -m1 ' avx ' /proc/cpuinfo", "fail")
    if failure.missing and not version(package):
        message = f"{package} is not installed."
        return Problem("missing_package", message, repair_command(package, failure), "fail")
    message = f"{package} does not work: {failure.detail}."
    return Problem("broken_package", message, repair_command(package, failure), "fail")


def _without_tf_agents() -> Problem:
    loss = "Only agent=tf_agents needs it."
    if sys.version_info >= (3, 12):
        message = f"tf-agents does not come with rlfw on Python 3.12 or later. {loss} To add it:"
        return Problem("no_tf_agents", message, install_line("tf-agents"))
    command = pip("install", requirement("tf-agents"), requirement("tf-keras"))
    return Problem("no_tf_agents", f"tf-agents is not installed. {loss}", command)


def diagnose_devices(result: ProbeResult, seconds: float) -> Check:
    facts, failure = result.facts, result.failure
    if "build" not in facts or (failure and facts["stage"] != "gpu" and "gpus" not in facts):
        return Check("devices", "unknown", [Problem("unchecked", "TensorFlow must work first.")])
    gpus = facts.get("gpus", [])
    names = ", ".join(f"gpu:{index} {name}" for index, name in enumerate(gpus))
    problems = []
    if failure and facts["stage"] == "gpu":
        action = "compute on gpu:0" if gpus else "look for GPUs"
        message = (
            f"TensorFlow cannot {action}: {failure.detail}. See whether the GPU is busy or stuck. "
            "With CUDA_VISIBLE_DEVICES=-1, runs use the CPU."
        )
        problems.append(Problem("gpu_error", message, "nvidia-smi", "fail"))
    if gpus:
        summary = f"{counted(len(gpus), 'GPU')}: {names}; device=auto uses gpu:0"
        return Check("devices", summary, problems, {"gpus": gpus, "build": facts["build"]})
    host, driver, build = detect_host(), detect_driver(seconds), Build(**facts["build"])
    return Check(
        "devices",
        "no GPU" if problems else "no GPU; device=auto uses the CPU",
        problems + why_no_gpu(host, driver, build, result.log),
        {"gpus": [], "host": vars(host), "driver": vars(driver), "build": facts["build"]},
    )


def _probe() -> Facts:
    """Imports and tries TensorFlow. Each `stage` names what is to blame if it gets no further."""
    from rlfw.machine.process import set_tensorflow_environment

    set_tensorflow_environment()
    import tensorflow as tf

    yield {"build": dataclasses.asdict(detect_build(tf)), "stage": "keras"}
    importlib.import_module("keras")
    yield {"stage": "gpu", "tf_agents": bool(importlib.util.find_spec("tf_agents"))}
    found = tf.config.list_physical_devices("GPU")
    details = map(tf.config.experimental.get_device_details, found)
    yield {"gpus": [each.get("device_name", "GPU") for each in details]}
    if found:
        tf.config.set_visible_devices(found[0], "GPU")
        _compute(tf, "GPU:0")
    yield {"stage": "tensorflow"}
    _compute(tf, "CPU:0")
    yield {"stage": "tf-agents"}
    if importlib.util.find_spec("tf_agents"):
        importlib.import_module("rlfw.buffers.uniform")


def _compute(tf: Any, device: str) -> None:
    """Runs a few ops, which on a GPU need cuDNN, cuBLAS and XLA. Listing the GPU tries none."""
    with tf.device(device):
        image = tf.nn.conv2d(tf.ones([1, 4, 4, 1]), tf.ones([2, 2, 1, 4]), 1, "VALID")
        rows = tf.reshape(image, [-1, 4])
        squash = tf.function(tf.tanh, jit_compile=True, autograph=False)
        squash(tf.matmul(rows, rows, transpose_a=True)).numpy()
