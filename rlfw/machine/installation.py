"""Names the versions and the processor, and works where no dependency does."""

import contextlib
import importlib.metadata
import platform
from pathlib import Path

import rlfw

_PACKAGES = (
    "tensorflow",
    "keras",
    "tf-agents",
    "numpy",
    "gymnasium",
    "ale-py",
    "hydra-core",
    "gin-config",
)


def installed_versions() -> dict[str, str]:
    versions = {"rlfw": rlfw.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return versions


def cpu_name() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
