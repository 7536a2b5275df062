"""What is installed, and what to type to add more. It works where no dependency does."""

import contextlib
import importlib.metadata
import importlib.util
import platform
import shlex
import shutil
import sys
from pathlib import Path

import rlfw
from rlfw.core.errors import UsageError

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


# TF-Agents pins a pygame that it never uses, and that has no wheel for Python 3.12 or later.
_AFTERWARDS = {"tf-agents": ("--no-deps", "tf-agents==0.18.0")}


def pip(action: str, *arguments: str) -> str:
    found = shutil.which("python")
    active = found and Path(found).parent == Path(sys.executable).parent
    python = "python" if active else sys.executable
    if importlib.util.find_spec("pip"):
        return shlex.join([python, "-m", "pip", action, *arguments])
    return shlex.join(["uv", "pip", action, "--python", sys.executable, *arguments])


def install_line(extra: str) -> str:
    more = f" && {pip('install', *_AFTERWARDS[extra])}" if extra in _AFTERWARDS else ""
    return pip("install", f"rlfw[{extra}]") + more


def needs_extra(what: str, extra: str) -> UsageError:
    return UsageError(f"{what} needs the extra {extra}. To add it:\n{install_line(extra)}")
