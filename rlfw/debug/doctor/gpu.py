"""Inspects the host, the NVIDIA driver and TensorFlow's build, and explains a missing GPU."""

import contextlib
import ctypes
import os
import platform
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlfw.debug.doctor.child import Facts, run_probe
from rlfw.debug.doctor.findings import Problem
from rlfw.machine.installation import pip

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

_NO_DEVICE = 100
_STUB = 34
# The other results of `cuInit` that have a usual cause.
_STATUSES = {
    802: ("The NVSwitch fabric is not ready.", "sudo systemctl start nvidia-fabricmanager"),
    803: ("libcuda and the kernel's module differ in version, as after an update.", "sudo reboot"),
    804: (
        "libcuda is newer than the kernel's module. Reboot after an update, or take CUDA's "
        "compat folder off the library path.",
        "ldconfig -p | grep libcuda.so; echo $LD_LIBRARY_PATH",
    ),
}
# The oldest driver for each major version of CUDA, with any minor version of which it works.
_OLDEST_DRIVER = {12: 525, 13: 580}
_DOCKER_WITH_GPUS = "docker run --gpus all ..."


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
    """What libcuda reports when `CUDA_VISIBLE_DEVICES` hides nothing."""

    load_error: str | None = None
    failure: str | None = None
    """How the driver crashed or hung."""
    management_error: str | None = None
    """Why libnvidia-ml does not load, without which TensorFlow lists no GPU."""
    cuda: int = 0
    """The newest CUDA that the driver supports, as 1000 x major + 10 x minor."""
    status: int = 0
    """What `cuInit` returned."""
    gpus: int = 0
    visible_gpus: int | None = None
    """The number of GPUs under `CUDA_VISIBLE_DEVICES`, if that is set."""


@dataclass(frozen=True, kw_only=True)
class Build:
    version: str
    has_cuda: bool
    cuda: str | None = None
    cudnn: str | None = None
    unloadable: Mapping[str, str] = field(default_factory=dict)
    """The loader's error for each CUDA library that TensorFlow cannot load."""
    misplaced: Sequence[str] = ()
    """The folders in which pip has put any of those libraries."""


def detect_host(root: Path = Path("/")) -> Host:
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


def detect_driver(seconds: float) -> Driver:
    """Queries the driver with and without `CUDA_VISIBLE_DEVICES`, which it reads once a process."""
    result = run_probe(_probe_driver, seconds=seconds, environment={"CUDA_VISIBLE_DEVICES": None})
    facts = dict(result.facts)
    if facts.get("gpus") and "CUDA_VISIBLE_DEVICES" in os.environ:
        facts["visible_gpus"] = run_probe(_probe_driver, seconds=seconds).facts.get("gpus")
    return Driver(**facts, failure=result.failure.detail if result.failure else None)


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


def detect_build(tf: Any) -> Build:
    """Describes TensorFlow's build. Call it in a probe, with TensorFlow imported."""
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
    """Returns why TensorFlow's loader cannot load a library. ctypes would miss pip's nvidia-*."""
    try:
        # It goes on to wrap the library's ops, of which there are none.
        with contextlib.suppress(ValueError):
            tf.load_op_library(name)
    except tf.errors.OpError as error:
        return str(error.message).partition("\n")[0]
    return None


def why_no_gpu(host: Host, driver: Driver, build: Build, log: str = "") -> list[Problem]:
    """Lists every cause that applies, the most basic first. `log` is what TensorFlow printed."""
    if host.system == "Darwin":
        return [Problem("macos", "TensorFlow has no GPU support on macOS. Runs use the CPU.")]
    if host.system == "Windows":
        message = "TensorFlow has had no GPU support on native Windows since 2.11. Use WSL 2."
        return [Problem("windows", message, "wsl --install")]
    causes = [
        *_hardware_problems(host, driver),
        *_driver_problems(host, driver, build),
        *_build_problems(host, build),
        *_visibility_problems(host, driver),
    ]
    return causes or [_unexplained(log)]


def _lacks_card(host: Host, driver: Driver) -> bool:
    return host.cards is not None and not host.cards and not driver.gpus


def _hardware_problems(host: Host, driver: Driver) -> Iterator[Problem]:
    if driver.gpus:
        return
    if host.wsl == 1:
        message = "WSL 1 cannot reach a GPU. Convert this distribution, from Windows."
        yield Problem("wsl1", message, "wsl --set-version DISTRIBUTION 2")
    elif _lacks_card(host, driver):
        message = "No NVIDIA card is on the PCI bus. Without one, nothing below needs fixing."
        yield Problem("no_card", message)
    elif host.container and not host.device_files:
        message = (
            "This container was given no GPU. Its host needs NVIDIA's driver and Container "
            "Toolkit. Apptainer's flag is --nv."
        )
        yield Problem("container", message, _DOCKER_WITH_GPUS)
    for owner in sorted(set(host.cards or ()) & {"nouveau", "vfio-pci"}):
        message = f"The kernel's {owner} module holds the card, so NVIDIA's driver cannot."
        yield Problem("card_taken", message, "lspci -k -d 10de:")


def _driver_problems(host: Host, driver: Driver, build: Build) -> Iterator[Problem]:
    if driver.load_error:
        absent = driver.load_error.startswith("libcuda.so.1: cannot open")
        reason = "libcuda.so.1 is not found" if absent else driver.load_error
        yield _install_driver("no_driver", f"No NVIDIA driver loads: {reason}.", host)
        return
    major = int((build.cuda or "0").partition(".")[0])
    if 0 < driver.cuda < 1000 * major:
        oldest = f", from driver {_OLDEST_DRIVER[major]} on" if major in _OLDEST_DRIVER else ""
        message = (
            f"The driver supports CUDA {driver.cuda // 1000}.{driver.cuda % 1000 // 10}, "
            f"and TensorFlow needs CUDA {major}{oldest}."
        )
        yield _install_driver("old_driver", message, host, update=True)
    if driver.failure:
        yield Problem("driver_error", f"The driver fails: {driver.failure}.", "nvidia-smi")
    elif not driver.gpus:
        yield from _driver_without_gpus(host, driver)
    elif driver.management_error:
        message = (
            "TensorFlow lists no GPU without libnvidia-ml.so.1, which comes with the driver: "
            f"{driver.management_error}."
        )
        if host.container:
            command = "docker run --gpus all -e NVIDIA_DRIVER_CAPABILITIES=compute,utility ..."
            yield Problem("no_nvml", f"{message} A container gets it from its host.", command)
        else:
            yield _install_driver("no_nvml", message, host)


def _install_driver(code: str, message: str, host: Host, *, update: bool = False) -> Problem:
    if host.wsl:
        advice = "Install NVIDIA's newest driver in Windows, never inside WSL. Then, from Windows:"
        return Problem(code, f"{message} {advice}", "wsl --update; wsl --shutdown")
    if host.container and not update:
        return Problem(code, f"{message} A container gets it from its host.", _DOCKER_WITH_GPUS)
    where = " on the container's host" if host.container else ""
    advice = f"Install a current one{where}, and reboot. On Ubuntu:"
    return Problem(code, f"{message} {advice}", "sudo ubuntu-drivers install")


def _driver_without_gpus(host: Host, driver: Driver) -> Iterator[Problem]:
    """Explains why libcuda has loaded and offers no GPU."""
    if driver.status == _STUB:
        message = "libcuda.so.1 is the CUDA toolkit's stub. Take its folder off the library path."
        yield Problem("stub_driver", message, "ldconfig -p | grep stubs; echo $LD_LIBRARY_PATH")
    elif driver.status not in (0, _NO_DEVICE):
        advice, command = _STATUSES.get(driver.status, ("A reboot may help.", "nvidia-smi"))
        message = f"The driver does not start: CUDA error {driver.status}. {advice}"
        yield Problem("driver_error", message, command)
    elif _lacks_card(host, driver) or (host.container and not host.device_files):
        return
    elif host.cards and not any(host.cards):
        message = "NVIDIA's kernel module is not loaded. Secure Boot refuses an unsigned one."
        yield Problem("no_module", message, "sudo modprobe nvidia")
    elif host.slurm_job:
        yield Problem("no_device", "The driver offers this Slurm job no GPU.", "srun --gpus=1 ...")
    else:
        yield Problem("no_device", "The driver loads, and finds no GPU.", "nvidia-smi")


def _build_problems(host: Host, build: Build) -> Iterator[Problem]:
    with_cuda = pip("install", f"tensorflow[and-cuda]=={build.version}")
    if not build.has_cuda and host.machine != "x86_64":
        message = (
            f"This TensorFlow is a CPU-only build, as pip's are on {host.machine}. "
            "A GPU needs one that is built with CUDA."
        )
        yield Problem("cpu_build", message)
    elif not build.has_cuda:
        # The two share their files, so removing one alone would leave the other in pieces.
        remove = pip("uninstall", "tensorflow-cpu", "tensorflow")
        yield Problem(
            "cpu_build", "This TensorFlow is a CPU-only build.", f"{remove} && {with_cuda}"
        )
    if not build.unloadable:
        return
    absent = [
        name for name, why in build.unloadable.items() if why.startswith(f"{name}: cannot open")
    ]
    wants = f"TensorFlow needs CUDA {build.cuda} and cuDNN {build.cudnn}"
    if build.misplaced:
        message = (
            f"{wants}, and does not find {', '.join(absent)}. It does not look where pip has put "
            "NVIDIA's packages."
        )
        folders = shlex.quote(":".join(build.misplaced))
        command = f"export LD_LIBRARY_PATH={folders}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
        yield Problem("cuda_library_path", message, command)
    elif absent:
        message = (
            f"{wants}, and does not find {', '.join(absent)}. In a checkout, make setup CUDA=1; or:"
        )
        yield Problem("cuda_library", message, with_cuda)
    for name, why in build.unloadable.items():
        if name not in absent:
            message = (
                f"{name} does not load: {why}. If that is pip's copy, reinstall its nvidia-* "
                "package. Another CUDA on LD_LIBRARY_PATH is loaded before pip's."
            )
            yield Problem("cuda_library", message, f"unset LD_LIBRARY_PATH; {with_cuda}")


def _visibility_problems(host: Host, driver: Driver) -> Iterator[Problem]:
    value = host.visible_devices
    if value is None or driver.visible_gpus:
        return
    # CUDA stops reading the list at the first entry that names no device.
    first = value.split(",")[0].strip()
    if driver.visible_gpus is None and re.match(r"\d|GPU-|MIG-", first):
        return
    setting = f"CUDA_VISIBLE_DEVICES={shlex.quote(value)}"
    if first in ("", "-1"):
        message = f"{setting} hides every GPU."
    else:
        known = f" Those here go from 0 to {driver.gpus - 1}." if driver.gpus else ""
        message = f"{setting} names no GPU.{known}"
    if host.slurm_job:
        yield Problem("hidden", f"{message} Slurm sets it: ask for a GPU.", "srun --gpus=1 ...")
    else:
        yield Problem("hidden", message, "unset CUDA_VISIBLE_DEVICES")


def _unexplained(log: str) -> Problem:
    if ignored := re.search("Ignoring visible gpu device.*", log):
        return Problem("ignored", f"TensorFlow passes over the card: {ignored[0]}")
    message = "The driver has a GPU and the libraries load. TensorFlow's own log may say more."
    script = "import tensorflow as tf; tf.config.list_physical_devices()"
    return Problem("unknown", message, f"TF_CPP_MAX_VLOG_LEVEL=3 python -c '{script}'")
