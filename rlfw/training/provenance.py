"""What a run's result depends on besides its config: versions, hardware and code."""

import platform
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil

import rlfw
from rlfw.config.registry import records
from rlfw.config.schema import Config
from rlfw.machine.devices import gpu_name, thread_count
from rlfw.machine.installation import cpu_name, installed_versions
from rlfw.training.assembly import Assembly

_HARMLESS = ("memory_bytes", "platform", "python", "hydra-core", "gin-config", "tf-agents")


def provenance(config: Config, assembly: Assembly) -> dict[str, Any]:
    commit, device = _git("rev-parse", "HEAD"), assembly.device
    return {
        "versions": installed_versions(),
        "plugins": records(config.parts),
        "sources": assembly.sources.hashes,
        "hardware": {
            "device": device.name.removeprefix("/device:"),
            "gpu": gpu_name(),
            "cpu": cpu_name(),
            "precision": device.precision,
            "threads": thread_count(),
            "memory_bytes": psutil.virtual_memory().total,
            "platform": platform.platform(),
        },
        "git_commit": commit,
        "git_dirty": commit and bool(_git("status", "--porcelain", "--untracked-files=no")),
    }


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """A sentence for each change between two summaries that can change the weights' last bits."""
    for group in ("hardware", "versions"):
        for name, old in before.get(group, {}).items():
            new = now[group].get(name)
            if new != old and name not in _HARMLESS:
                fix = f" run.threads={old} restores that." if name == "threads" else ""
                yield f"The run had {name} {old}, and now has {new}.{fix}"


def _git(*arguments: str) -> str | None:
    """Asks the checkout that rlfw runs from, or else that of the working folder."""
    source = Path(rlfw.__file__).parents[1]
    folder = source if (source / ".git").exists() else None
    try:
        command = ["git", "--no-optional-locks", *arguments]
        result = subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return result.stdout.decode(errors="replace").strip()
