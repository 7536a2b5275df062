"""Gathers the facts on which it depends whether TensorFlow sees a GPU."""

import contextlib
import ctypes
import os
import platform
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlfw.debug.doctor.child import Facts, ask

_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
# TensorFlow skips every GPU unless all of these load (`TryDlopenCUDALibraries` in its source).
# Each has the name of its version in cuda_config.h.
_LIBRARIES = {
    "cudart": "CUDART",
    "cublas": "CUBLAS",
    "cublasLt": "CUBLAS",
    "cufft": "CUFFT",
    "cusolver": "CUSOLVER",
    "cusparse": "CUSPARSE",
    "cudnn": "CUDNN",
}


@dataclass(frozen=True, kw_only=True)
class Host:
    system: str = "Linux"
    machine: str = "x86_64"
    wsl: int = 0
    """WSL's version, or 0 outside it."""
    container: bool = False
    slurm_job: bool = False
    cards: Sequence[str] | None = None
    """The kernel driver of each NVIDIA card ("" for none). None where the bus does not tell."""
    device_files: bool = False
    visible_devices: str | None = None


@dataclass(frozen=True, kw_only=True)
class Driver:
    """What libcuda says when `CUDA_VISIBLE_DEVICES` hides nothing."""

    load_error: str | None = None
    failure: str | None = None
    """How it crashed or hung."""
    management_error: str | None = None
    """Why libnvidia-ml does not load, without which TensorFlow lists no GPU."""
    cuda: int = 0
    """The newest CUDA that it supports, as 1000 x major + 10 x minor."""
    status: int = 0
    """What `cuInit` returned."""
    gpus: int = 0
    visible_gpus: int | None = None
    """With `CUDA_VISIBLE_DEVICES` as it is, if it is set."""


@dataclass(frozen=True, kw_only=True)
class Build:
    version: str
    has_cuda: bool
    cuda: str | None = None
    cudnn: str | None = None
    unloadable: Mapping[str, str] = field(default_factory=dict)
    """The loader's error for each CUDA library that TensorFlow cannot load."""
    misplaced: Sequence[str] = ()
    """The folders in which pip has put any of those."""


def look_at_host(root: Path = Path("/")) -> Host:
    kernel = _read(root / "proc/sys/kernel/osrelease")
    wsl = 0 if "microsoft" not in kernel.lower() else 1 if kernel.endswith("Microsoft") else 2
    bus = sorted(root.glob("sys/bus/pci/devices/*"))
    cards = [
        (slot / "driver").resolve().name if (slot / "driver").is_symlink() else ""
        for slot in bus
        if _read(slot / "vendor") == _NVIDIA and _read(slot / "class").startswith(_DISPLAY_CLASS)
    ]
    marks = (".dockerenv", "run/.containerenv", ".singularity.d")
    return Host(
        system=platform.system(),
        machine=platform.machine(),
        wsl=wsl,
        container=any((root / mark).exists() for mark in marks)
        or "KUBERNETES_SERVICE_HOST" in os.environ,
        slurm_job="SLURM_JOB_ID" in os.environ,
        cards=cards if bus and not wsl else None,  # WSL shows a virtual card of Microsoft's.
        device_files=(root / "dev" / ("dxg" if wsl else "nvidiactl")).exists(),
        visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
    )


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def look_at_driver(seconds: float) -> Driver:
    """The driver reads `CUDA_VISIBLE_DEVICES` once, so with and without it take a process each."""
    answer = ask(_probe_driver, seconds=seconds, environment={"CUDA_VISIBLE_DEVICES": None})
    facts = dict(answer.facts)
    if facts.get("gpus") and "CUDA_VISIBLE_DEVICES" in os.environ:
        facts["visible_gpus"] = ask(_probe_driver, seconds=seconds).facts.get("gpus")
    return Driver(**facts, failure=answer.failure.detail if answer.failure else None)


def _probe_driver() -> Facts:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        yield {"load_error": str(error)}
        return
    try:
        ctypes.CDLL("libnvidia-ml.so.1")
    except OSError as error:
        yield {"management_error": str(error)}
    cuda, count = ctypes.c_int(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(cuda))
    yield {"cuda": cuda.value}
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    yield {"status": status, "gpus": count.value}


def look_at_build(tf: Any) -> Build:
    """Call this in a probe, with TensorFlow imported."""
    if not tf.test.is_built_with_cuda():
        return Build(version=tf.__version__, has_cuda=False)
    # `tf.sysconfig.get_build_info()` names no versions in 2.22.
    header = _read(Path(tf.sysconfig.get_include(), "third_party/gpus/cuda/cuda_config.h"))
    wanted = dict(re.findall(r'#define TF_(\w+)_VERSION "([\d.]+)"', header))
    names = [f"lib{name}.so.{wanted[key]}" for name, key in _LIBRARIES.items() if key in wanted]
    unloadable = {name: error for name in names if (error := _load_error(tf, name))}
    folders = (
        str(file.parent.absolute())
        for name, error in unloadable.items()
        if error.startswith(f"{name}: cannot open")
        for place in sys.path
        for file in Path(place).glob(f"nvidia/*/lib/{name}")
    )
    return Build(
        version=tf.__version__,
        has_cuda=True,
        cuda=wanted.get("CUDA"),
        cudnn=wanted.get("CUDNN"),
        unloadable=unloadable,
        misplaced=list(dict.fromkeys(folders)),
    )


def _load_error(tf: Any, name: str) -> str | None:
    """TensorFlow's own loader also searches the nvidia-* packages beside it. ctypes would not."""
    try:
        # It goes on to wrap the library's ops, of which there are none.
        with contextlib.suppress(ValueError):
            tf.load_op_library(name)
    except tf.errors.OpError as error:
        return str(error.message).partition("\n")[0]
    return None
