"""What a run's result depends on besides its config: versions, hardware, code and resumes."""

import dataclasses
import logging
import platform
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import psutil

import rlfw
from rlfw.config.registry import records
from rlfw.config.saved import Change
from rlfw.config.schema import Config
from rlfw.core.settings import spell
from rlfw.machine.devices import gpu_name, thread_count
from rlfw.machine.installation import cpu_name, installed_versions
from rlfw.machine.memory import peak_rss_bytes
from rlfw.training.assembly import Assembly
from rlfw.training.dashboards import new_wandb_id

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


_log = logging.getLogger(__name__)


@dataclass
class History:
    parent: dict[str, Any] | None = None
    """The run that `run.init_from` named: `folder`, `step`, `config`, and what began `afresh`."""
    resumed_from: list[int] = field(default_factory=list)
    changes: list[dict[str, Any]] = field(default_factory=list)
    """Each setting that a resume changed, as `step`, `key`, `old` and `new`."""
    exact: bool = True
    """Whether every resume went on exactly."""
    buffer_lost_at: list[int] = field(default_factory=list)
    """The steps from which it went on without the transitions that it samples from."""
    edits: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """For each plugin or key whose content a resume found changed: `step` and the `old` hash."""
    started_at: str = field(default_factory=lambda: datetime.now(UTC).isoformat())
    peak_rss_bytes: int = 0
    wandb_id: str = field(default_factory=new_wandb_id)

    @classmethod
    def of(cls, summary: Mapping[str, Any]) -> Self:
        names = (field.name for field in dataclasses.fields(cls))
        return cls(**{name: summary[name] for name in names if name in summary})

    def note_resume(self, step: int, changes: Sequence[Change]) -> None:
        """Records a resume and its changes, and drops those that were made after `step`."""
        self.resumed_from.append(step)
        self.changes = [change for change in self.changes if change["step"] <= step]
        for change in changes:
            _log.info(f"{change.key} changes from {spell(change.old)} to {spell(change.new)}.")
            if (record := {"step": step, **change._asdict()}) not in self.changes:
                self.changes.append(record)

    def note_edit(self, name: str, step: int, old: str, reason: str) -> None:
        self.edits.setdefault(name, []).append({"step": step, "old": old})
        self.note_inexact(reason)

    def note_inexact(self, *reasons: str) -> None:
        for reason in reasons:
            self.exact = False
            _log.warning(f"This resume is not exact. {reason}")

    def summary(self) -> dict[str, Any]:
        peak = max(self.peak_rss_bytes, peak_rss_bytes())
        return dataclasses.asdict(self) | {"peak_rss_bytes": peak}
