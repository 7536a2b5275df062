"""Finds the runs under some folders, and reads them as data."""

import dataclasses
import itertools
import json
import logging
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlfw.core.errors import StorageError, UsageError, counted
from rlfw.core.objectives import EVAL_RETURN, TRAIN_RETURN, is_per_episode
from rlfw.core.types import Array
from rlfw.report.configs import INIT_FROM, ContentRecord, SplitConfig, content_labels
from rlfw.report.parents import parent_names
from rlfw.storage.manifest import Manifest
from rlfw.storage.run_folder import CONFIG, OWN_NAMES, SWEEP, RunFolder

# Far beyond any score, and small enough that sums of scores stay finite.
_LARGEST = 1e100
_RETURNS = {"eval": EVAL_RETURN.metric, "train": TRAIN_RETURN.metric}
_SUCCESS = {"info/is_success", "info/success"}
_PARSE_ERRORS = (ValueError, TypeError, LookupError, OverflowError, RecursionError)

_log = logging.getLogger(__name__)


class Curve(NamedTuple):
    """One metric over a run, as three arrays of `[points]`."""

    steps: Array
    seconds: Array
    values: Array

    def final_value(self, metric: str) -> float | None:
        """The last value, or for a metric of single episodes the mean over the last tenth."""
        if not len(self.steps):
            return None
        last = self.steps >= 0.9 * self.steps[-1] if is_per_episode(metric) else -1
        return float(np.mean(self.values[last]))


def finite_number(value: Any) -> float | None:
    """Returns a JSON value as a float, or None if it is not a finite number."""
    return float(value) if type(value) in (int, float) and abs(value) < _LARGEST else None


def read_curve(file: Path, metric: str) -> Curve:
    """Reads one metric from `metrics.jsonl`, without nulls or a half-written last line."""
    try:
        content = file.read_bytes()
    except OSError as error:
        if not isinstance(error, FileNotFoundError):
            _log.warning(f"Cannot read {file}: {error.strerror}.")
        content = b""
    name = json.dumps(metric).encode()
    # Most lines are of other metrics, and are never looked at one by one.
    lines = [
        before.rpartition(b"\n")[2] + name + after.partition(b"\n")[0]
        for before, after in itertools.pairwise(content.split(name))
    ]
    try:
        # One parse of all lines is much quicker than one of each.
        points = _points(json.loads(b"[%b]" % b",".join(lines)), metric)
    except _PARSE_ERRORS:
        points = _salvage(lines, metric, file, growing=not content.endswith(b"\n"))
    points = points[(np.abs(points) < _LARGEST).all(axis=1)]
    return Curve(*points[np.argsort(points[:, 0], kind="stable")].T)


def zero_if_missing(summaries: Iterable[Mapping[str, Any]]) -> frozenset[str]:
    """Collects the flags and sums of `info` that any of these runs has seen, as `info/NAME`."""
    lists = (summary.get("zero_if_missing") for summary in summaries)
    return frozenset(str(name) for one in lists if isinstance(one, list) for name in one) | _SUCCESS


def read_filled_curve(file: Path, metric: str, zeros: Collection[str]) -> Curve:
    """Reads a metric. One of `zeros` is 0 until the env first reports it, if it ever does."""
    curve, (group, _, name) = read_curve(file, metric), metric.partition("/")
    if name not in zeros or group not in _RETURNS:
        return curve
    steps, seconds, _ = read_curve(file, _RETURNS[group])
    lacking = np.zeros(max(0, len(steps) - len(curve.steps)))
    return Curve(steps, seconds, np.append(lacking, curve.values)[: len(steps)])


def _points(rows: list[Any], metric: str) -> Array:
    table = [(row["step"], row["seconds"], row[metric]) for row in rows]
    return np.array(table, float).reshape(len(rows), 3)


def _salvage(lines: list[bytes], metric: str, file: Path, *, growing: bool) -> Array:
    """Parses line by line, and warns of damaged lines. The last of a growing file is not one."""
    points, damaged = [np.empty((0, 3))], 0
    for place, line in enumerate(lines, 1):
        try:
            points.append(_points([json.loads(line)], metric))
        except _PARSE_ERRORS:
            damaged += not (growing and place == len(lines))
    if damaged:
        _log.warning(f"{file} has {counted(damaged, 'damaged line')} of {metric}, now left out.")
    return np.concatenate(points)


@dataclass(frozen=True, kw_only=True, eq=False)
class Run:
    """A run's folder, as far as a report reads it."""

    folder: Path
    config: SplitConfig
    status: str
    summary: Mapping[str, Any]
    sweep: Path | None
    """The sweep that can add seeds to this run's setting. None for a lone run or a search."""
    started_at: float = 0.0
    """A POSIX timestamp."""
    zeros: Collection[str] = ()
    """The numbers of `info` that count as 0 where they are missing."""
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
        return int(finite_number(self.summary.get("steps")) or 0)

    @property
    def learned(self) -> bool:
        return self.summary.get("updates") != 0

    @property
    def metric_names(self) -> list[str] | None:
        """The names of all that it has logged, unless an earlier rlfw wrote its summary."""
        names = self.summary.get("metrics")
        return list(map(str, names)) if isinstance(names, list) else None

    @property
    def lost_buffer(self) -> bool:
        return bool(self.summary.get("buffer_lost_at"))

    @property
    def error(self) -> str | None:
        return str(self.summary.get("error") or "see its run.log") if self.failed else None

    def curve(self, metric: str) -> Curve:
        """Returns a metric's curve. Reads it on first use, as finished runs' tables need none."""
        if metric not in self._curves:
            file = RunFolder(self.folder).metrics_file
            self._curves[metric] = read_filled_curve(file, metric, self.zeros)
        return self._curves[metric]


@dataclass(frozen=True)
class SkippedJob:
    """A combination of settings that a sweep refused to run."""

    folder: Path
    name: str
    reason: str


class RunFinder:
    """Finds the runs and skipped jobs under `paths`. A folder reached twice counts once."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.runs: list[Run] = []
        self.skipped: list[SkippedJob] = []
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
        zeros = zero_if_missing(run.summary for run in self.runs)
        self.runs = [dataclasses.replace(run, zeros=zeros) for run in self.runs]
        self._resolve_precisions()
        self._label_contents()
        for index, name in parent_names([(run.config, run.summary) for run in self.runs]).items():
            self._set_value(index, INIT_FROM, name)

    def _resolve_precisions(self) -> None:
        """Gives a run whose config says `auto` the precision that it had, or that its task had.

        A job that has not started, or that failed to, has chosen none.
        """
        had = [run.summary.get("hardware", {}).get("precision") for run in self.runs]
        by_task = {run.config.task: one for run, one in zip(self.runs, had, strict=True) if one}
        for index, (run, own) in enumerate(zip(self.runs, had, strict=True)):
            if run.config.values.get("run.precision") == "auto":
                precision = own or by_task.get(run.config.task, "float32")
                self._set_value(index, "run.precision", precision)

    def _label_contents(self) -> None:
        """Tells apart the runs whose code or data have the same name but other content."""
        runs = sorted(self.runs, key=lambda run: run.started_at)
        records = [ContentRecord(run.config.names, run.summary, run.steps > 0) for run in runs]
        new = dict(zip(runs, content_labels(records), strict=True))
        self.runs = [
            dataclasses.replace(run, config=run.config.renamed(new[run])) if new[run] else run
            for run in self.runs
        ]

    def _set_value(self, index: int, key: str, value: str) -> None:
        run = self.runs[index]
        config = dataclasses.replace(run.config, values={**run.config.values, key: value})
        self.runs[index] = dataclasses.replace(run, config=config)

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
                self.skipped.append(SkippedJob(folder, job.name, str(job.skipped)))
            else:
                real = os.path.realpath(folder)
                self._folders.setdefault(real, folder)
                self._planned[real] = job.config, None if manifest.search else sweep


def _read(path: Path, planned: Any, sweep: Path | None) -> Run:
    """Reads a run. `planned`, the manifest's config, stands in until the job writes its own."""
    folder = RunFolder(path)
    summary = folder.read_summary()
    try:
        saved = folder.read_config() if planned is None or folder.config_file.exists() else planned
        config = SplitConfig.of(saved, summary.get("changes", ()))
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
    return Run(
        folder=path,
        config=config,
        status=folder.status(summary),
        summary=summary,
        sweep=sweep,
        started_at=_started_at(folder, summary),
    )


def _started_at(folder: RunFolder, summary: Mapping[str, Any]) -> float:
    """The start time that the summary records, or else the time of the summary's file."""
    try:
        return datetime.fromisoformat(summary["started_at"]).timestamp()
    except (KeyError, TypeError, ValueError):
        return folder.summary_file.stat().st_mtime if folder.summary_file.exists() else 0.0
