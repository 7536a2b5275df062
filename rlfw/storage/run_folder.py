"""The folder in which a run or a sweep keeps its results."""

import itertools
import json
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from rlfw.core.errors import UsageError

FORMAT_VERSION = 1

_CONFIG, _SWEEP = "config.yaml", "sweep.yaml"
_GIN, _METRICS, _SUMMARY, _LOG = "operative.gin", "metrics.jsonl", "summary.json", "run.log"


def to_json(record: Mapping[str, Any], indent: int | None = None) -> str:
    """Strict JSON, which has no NaN or infinity: those become null."""
    finite = {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in record.items()
    }
    return json.dumps(finite, indent=indent, allow_nan=False)


def to_yaml(values: object) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def check_unused(path: Path) -> None:
    """Refuses a `run.dir` in which a run would overwrite anything."""
    try:
        if path.exists() and not path.is_dir():
            raise UsageError(f"run.dir={path} is a file. Name a new folder.")
        for name in (_CONFIG, _SWEEP, _GIN, _METRICS, _SUMMARY, _LOG):
            if (path / name).exists():
                raise UsageError(f"run.dir={path} already holds a run ({name}). Name a new folder.")
    except OSError as error:
        raise _unwritable(path, error) from error


def make_folder(requested: str | None, label: str) -> Path:
    """The folder `run.dir`, or a new one under `runs/` that is named for the time and `label`."""
    path = Path(requested or f"runs/{time.strftime('%Y-%m-%d_%H-%M-%S')}_{label}").expanduser()
    try:
        if requested:
            check_unused(path)
            path.mkdir(parents=True, exist_ok=True)
            return path
        path.parent.mkdir(exist_ok=True)
        for attempt in itertools.count(1):
            fresh = path if attempt == 1 else path.with_name(f"{path.name}_{attempt}")
            try:
                fresh.mkdir()
            except FileExistsError:
                continue
            break
    except OSError as error:
        raise _unwritable(path, error) from error
    return fresh


def claim_sweep(path: Path, overrides: list[str]) -> None:
    _claim(path / _SWEEP, {"format_version": FORMAT_VERSION, "overrides": overrides})


def _claim(file: Path, content: Mapping[str, Any]) -> None:
    """Of two processes that claim one folder, only one can create its first file."""
    try:
        with file.open("x", encoding="utf-8") as stream:
            stream.write(to_yaml(content))
    except OSError as error:
        check_unused(file.parent)
        raise _unwritable(file.parent, error) from error


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"run.dir={path} cannot be written: {error.strerror}. Name another folder.")


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def metrics_file(self) -> Path:
        return self.path / _METRICS

    @property
    def log_file(self) -> Path:
        return self.path / _LOG

    def claim(self, config: Mapping[str, Any], operative_gin: str) -> None:
        """Records the run's settings, or refuses if another run got here first."""
        _claim(self.path / _CONFIG, config)
        (self.path / _GIN).write_text(operative_gin, encoding="utf-8")

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        """A reader sees the old summary or the new one, never half of one."""
        partial = self.path / f".{_SUMMARY}.partial"
        partial.write_text(to_json({"format_version": FORMAT_VERSION, **summary}, indent=2) + "\n")
        partial.replace(self.path / _SUMMARY)
