"""Reads the state of a sweep's jobs from their folders, and displays it for any launcher."""

import contextlib
import json
import logging
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from tqdm import tqdm

from rlfw.core.objectives import OBJECTIVES, has_reached
from rlfw.storage.manifest import Entry
from rlfw.storage.run_folder import RunFolder
from rlfw.tracking.console import progress_bar
from rlfw.tracking.table import aligned, one_line

_MAX_NOTE_LENGTH = 160
_SECONDS_PER_LINE = 30.0
_MAX_BARS = 16
_TAIL_BYTES = 4096
_ALL_JOBS, _MAX_LABEL_LENGTH = "All jobs", 44

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class JobState:
    job: Entry
    status: str
    """`skipped`, `waiting`, `running`, `interrupted`, `failed` or `finished`."""
    summary: Mapping[str, Any] = field(default_factory=dict)

    @property
    def note(self) -> str:
        """The job's result, or why it has none."""
        if self.status == "finished":
            scores = ((one.title, self.summary.get(one.key)) for one in OBJECTIVES)
            return next((f"{name} {value:,.1f}" for name, value in scores if value is not None), "")
        error = self.summary.get("error") if self.status == "failed" else self.job.skipped
        note = " ".join(str(error or "").split())
        return note if len(note) <= _MAX_NOTE_LENGTH else f"{note[:_MAX_NOTE_LENGTH]}..."


def job_state(sweep: Path, job: Entry) -> JobState:
    if job.config is None:
        return JobState(job, "skipped")
    folder = RunFolder(sweep / str(job.id))
    summary = folder.read_summary()
    status = folder.status(summary)
    run = job.config["run"]
    ended = summary.get("steps", 0) >= run["steps"] or has_reached(summary, run["stop_at"])
    if status == "finished" and not ended:
        status = "waiting"  # The sweep has been extended since.
    return JobState(job, status, summary)


def job_table(states: Sequence[JobState]) -> str:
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


class ProgressDisplay:
    """Shows a sweep's progress and its jobs' warnings: bars on a terminal, else plain lines."""

    def __init__(self, sweep: Path, jobs: Sequence[Entry], logged: set[str]) -> None:
        """`logged` holds the warnings shown so far, so that each is shown once."""
        self._total, self._logged = len(jobs), logged
        self._unfinished = {job.id: _JobMonitor(sweep, job) for job in jobs}
        self._last_line = time.monotonic()
        self._bars: dict[str, tqdm[NoReturn]] = {}  # By label.
        width = min(_MAX_LABEL_LENGTH, max(map(len, [_ALL_JOBS, *map(_label, jobs)])))
        self._layout = f"{{desc:{width}.{width}}} |{{bar}}| {{remaining}} left{{postfix}}"
        self._done = self.running = 0

    def close(self) -> None:
        for bar in reversed(self._bars.values()):
            with contextlib.suppress(OSError):
                bar.close()

    def refresh(self) -> None:
        running: dict[int, _JobMonitor] = {}
        for monitor in list(self._unfinished.values()):
            state = monitor.state()
            self._repeat_warnings(monitor)
            if state is None:
                continue
            if state.status == "running":
                running[monitor.job.id] = monitor
            elif state.status in ("finished", "failed"):
                del self._unfinished[monitor.job.id]
                self._done += 1
                self._announce(state)
        self.running = len(running)
        shown = list(running.values())[:_MAX_BARS]
        if sys.stdout.isatty():
            with contextlib.suppress(OSError):  # A closed terminal must not cost the checkpoints.
                self._draw(shown)
        elif time.monotonic() - self._last_line >= _SECONDS_PER_LINE:
            self._last_line = time.monotonic()
            details = (f"job {monitor.job.id} at {monitor.progress()[1]}" for monitor in shown)
            _log.info("; ".join([self._totals(), *details]))

    def _totals(self) -> str:
        return f"{self._done:,} of {self._total:,} done, {self.running} running"

    def _announce(self, state: JobState) -> None:
        line = f"[{self._done}/{self._total}] Job {state.job.id} ({state.job.name}) {state.status}"
        _log.info(one_line(f"{line}: {state.note}" if state.note else f"{line}."))

    def _repeat_warnings(self, monitor: "_JobMonitor") -> None:
        job = f"Job {monitor.job.id}"
        for line in monitor.new_output():
            if line.startswith("warning: ") and line not in self._logged:
                self._logged.add(line)
                _log.warning(one_line(f"{job}: {line.removeprefix('warning: ')}"))
            elif line.startswith("W&B: http"):
                _log.info(one_line(f"{job} is on {line}"))

    def _draw(self, shown: Sequence["_JobMonitor"]) -> None:
        jobs = {_label(monitor.job): monitor.progress() for monitor in shown}
        done = self._done + sum(share for share, _ in jobs.values())
        rows = {_ALL_JOBS: (done / max(1, self._total), self._totals())} | jobs
        for label in self._bars.keys() - rows.keys():
            self._bars.pop(label).close()
        for label, (share, detail) in rows.items():
            if label not in self._bars:
                self._bars[label] = progress_bar(self._layout, 1, share)
            bar = self._bars[label]
            bar.n, bar.desc = share, label
            bar.set_postfix_str(detail)


def _label(job: Entry) -> str:
    return one_line(f"{job.id} {job.name}")


class _JobMonitor:
    """Follows one job through the files in its folder."""

    def __init__(self, sweep: Path, job: Entry) -> None:
        self._sweep, self.job = sweep, job
        self._folder = RunFolder(sweep / str(job.id))
        self._old_mtime = self._summary_mtime()
        self._offset = _size(self._folder.output_file)

    def state(self) -> JobState | None:
        """Returns the job's state, or None until this attempt has written a summary."""
        if (mtime := self._summary_mtime()) is None:
            return None
        state = job_state(self._sweep, self.job)
        return state if mtime != self._old_mtime or state.status == "running" else None

    def new_output(self) -> list[str]:
        lines, newline, _ = _read_bytes(self._folder.output_file, self._offset).rpartition(b"\n")
        self._offset += len(lines + newline)
        return lines.decode(errors="replace").splitlines()

    def progress(self) -> tuple[float, str]:
        """Returns the fraction of the job that is done, and a line with its latest metrics."""
        assert self.job.config
        file, total = self._folder.metrics_file, self.job.config["run"]["steps"]
        rows: list[dict[str, Any]] = []
        for line in _read_bytes(file, max(0, _size(file) - _TAIL_BYTES)).splitlines():
            with contextlib.suppress(ValueError):  # The first and the last may be parts of lines.
                if isinstance(row := json.loads(line), dict):
                    rows.append(row)
        step = rows[-1].get("step", 0) if rows else 0
        detail = f"step {step:,}/{total:,}"
        for name, key, count in (("regret", "normalized_regret", 1), ("return", "return", 20)):
            if values := [x for row in rows if (x := row.get(f"train/{key}")) is not None][-count:]:
                detail += f", {name} {sum(values) / len(values):,.1f}"
                break
        return min(1, step / total), detail

    def _summary_mtime(self) -> int | None:
        try:
            return self._folder.summary_file.stat().st_mtime_ns
        except OSError:
            return None


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except OSError:
        return 0


def _read_bytes(file: Path, start: int) -> bytes:
    try:
        with file.open("rb") as stream:
            stream.seek(start)
            return stream.read()
    except OSError:
        return b""
