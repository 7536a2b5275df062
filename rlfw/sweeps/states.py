"""How far a sweep's jobs are, as their folders show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlfw.core.objectives import OBJECTIVES
from rlfw.storage.manifest import Entry
from rlfw.storage.run_folder import RunFolder
from rlfw.tracking.table import aligned

_LONGEST_NOTE = 160


@dataclass(frozen=True)
class JobState:
    job: Entry
    status: str
    """`skipped`, `waiting`, `running`, `interrupted`, `failed` or `finished`."""
    summary: Mapping[str, Any] = field(default_factory=dict)

    @property
    def note(self) -> str:
        """Its result, or why it has none."""
        if self.status == "finished":
            scores = ((one.title, self.summary.get(one.key)) for one in OBJECTIVES)
            return next((f"{name} {value:,.1f}" for name, value in scores if value is not None), "")
        error = self.summary.get("error") if self.status == "failed" else self.job.skipped
        note = " ".join(str(error or "").split())
        return note if len(note) <= _LONGEST_NOTE else f"{note[:_LONGEST_NOTE]}..."


def job_state(sweep: Path, job: Entry) -> JobState:
    if job.config is None:
        return JobState(job, "skipped")
    folder = RunFolder(sweep / str(job.id))
    summary = folder.read_summary()
    status = folder.status(summary)
    if status == "finished" and summary.get("steps", 0) < job.config["run"]["steps"]:
        status = "waiting"  # The sweep has been extended since.
    return JobState(job, status, summary)


def table(states: Sequence[JobState]) -> str:
    rows = [
        [
            str(state.job.id),
            state.job.name,
            state.status,
            f"{state.summary['steps']:,}" if "steps" in state.summary else "",
            state.note,
        ]
        for state in states
    ]
    return aligned([["job", "setting", "status", "steps", "result"], *rows], right=(0, 3))
