"""Finds the runs under some folders, and reads them as data."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from rlfw.core.errors import StorageError, UsageError
from rlfw.report.configs import Setup
from rlfw.report.contents import Named, labels
from rlfw.report.metrics import Curve, number, read_curve
from rlfw.storage.manifest import Manifest
from rlfw.storage.run_folder import CONFIG, OWN_NAMES, SWEEP, RunFolder


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    folder: Path
    setup: Setup
    status: str
    summary: Mapping[str, Any]
    sweep: Path | None
    """The sweep that can add seeds to it. A search cannot."""
    started_at: float = 0.0
    """As a timestamp."""
    _curves: dict[str, Curve] = field(default_factory=dict, repr=False)

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def failed(self) -> bool:
        return self.status == "failed"

    @property
    def unfinished(self) -> bool:
        return not (self.finished or self.failed)

    @property
    def steps(self) -> int:
        return int(number(self.summary.get("steps")) or 0)

    @property
    def lost_buffer(self) -> bool:
        return bool(self.summary.get("buffer_lost_at"))

    @property
    def error(self) -> str | None:
        return str(self.summary.get("error") or "see its run.log") if self.failed else None

    def curve(self, metric: str) -> Curve:
        """Read on first use: a table of finished runs needs none."""
        if metric not in self._curves:
            self._curves[metric] = read_curve(RunFolder(self.folder).metrics_file, metric)
        return self._curves[metric]


@dataclass(frozen=True)
class Skipped:
    """A combination that a sweep refused."""

    folder: Path
    name: str
    reason: str


class Survey:
    """What there is under `paths`. A folder that is reached twice counts once."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.runs: list[Run] = []
        self.skipped: list[Skipped] = []
        self.warnings: list[str] = []
        self._seen: set[str] = set()
        self._folders: dict[str, Path] = {}
        self._planned: dict[str, tuple[Any, Path | None]] = {}
        for path in paths:
            if not os.access(path, os.F_OK):
                raise UsageError(f"{path} does not exist. Name the folder of a run or a sweep.")
            self._visit(path)
        for real, folder in self._folders.items():
            try:
                self.runs.append(_read(folder, *self._planned.get(real, (None, None))))
            except (UsageError, StorageError) as error:
                self.warnings.append(f"{error} That run is left out.")
        self._name_contents()

    def _name_contents(self) -> None:
        runs = sorted(self.runs, key=lambda run: run.started_at)
        named = [Named(run.setup.names, run.summary, run.steps > 0) for run in runs]
        new = dict(zip(runs, labels(named), strict=True))
        self.runs = [
            dataclasses.replace(run, setup=run.setup.renamed(new[run])) if new[run] else run
            for run in self.runs
        ]

    def _visit(self, folder: Path) -> None:
        if (real := os.path.realpath(folder)) in self._seen:
            return
        self._seen.add(real)
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry.is_dir() for entry in listing}
        except OSError as error:
            self.warnings.append(f"Cannot look in {folder}: {error.strerror}.")
            return
        if SWEEP in entries:
            self._read_manifest(folder)
        # Much else has a config.yaml, so it takes two of a run's files.
        elif sum(entries.get(name) is False for name in OWN_NAMES) >= 2:
            self._folders.setdefault(real, folder)
            return
        for name in sorted(entries, key=lambda name: (len(name), name)):
            if entries[name] and not name.startswith("."):
                self._visit(folder / name)

    def _read_manifest(self, sweep: Path) -> None:
        try:
            manifest = Manifest.read(sweep)
        except (UsageError, StorageError) as error:
            reason = " ".join(str(error).split()).rstrip(".")
            self.warnings.append(f"{reason}. Jobs that have not started are missing here.")
            return
        for job in manifest.jobs:
            folder = sweep / str(job.id)
            if job.skipped:
                self.skipped.append(Skipped(folder, job.name, str(job.skipped)))
            else:
                real = os.path.realpath(folder)
                self._folders.setdefault(real, folder)
                self._planned[real] = job.config, None if manifest.search else sweep


def _read(path: Path, planned: Any, sweep: Path | None) -> Run:
    """`planned` is the manifest's config, which stands in until the job has written its own."""
    folder = RunFolder(path)
    summary = folder.read_summary()
    try:
        config = folder.read_config() if planned is None or folder.config_file.exists() else planned
        setup = Setup.of(config, summary.get("changes", ()))
        started = folder.metrics_file.exists()
    except UsageError:
        raise
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise StorageError(f"{path / CONFIG} is damaged: {error}.") from error
    except (TypeError, KeyError) as error:
        raise StorageError(f"The summary of {path} has damaged changes.") from error
    if started and "status" not in summary:
        summary = {"status": "running"}  # Its summary is lost, so it is not known to have ended.
    status = folder.status(summary)
    return Run(
        folder=path,
        setup=setup,
        status=status,
        summary=summary,
        sweep=sweep,
        started_at=_started_at(folder, summary),
    )


def _started_at(folder: RunFolder, summary: Mapping[str, Any]) -> float:
    """If its summary does not say, when that was written."""
    try:
        return datetime.fromisoformat(summary["started_at"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return folder.summary_file.stat().st_mtime if folder.summary_file.exists() else 0.0
