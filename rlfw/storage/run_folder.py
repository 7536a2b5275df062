"""The folder in which a run keeps its results."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import yaml

from rlfw.core.errors import StorageError, UsageError, counted
from rlfw.storage.checkpoint_store import CheckpointStore
from rlfw.storage.files import write_text, writing
from rlfw.storage.lock import is_locked
from rlfw.storage.migrations import RUN_FORMAT, VERSION_KEY

CONFIG, SWEEP, SOURCE = "config.yaml", "sweep.yaml", "source"
_GIN, _METRICS, _SUMMARY, _LOG = "operative.gin", "metrics.jsonl", "summary.json", "run.log"
_CHECKPOINTS = "checkpoints"
OWN_NAMES = (CONFIG, SWEEP, _GIN, _METRICS, _SUMMARY, _LOG, _CHECKPOINTS)


def to_json(record: Mapping[str, Any], indent: int | None = None) -> str:
    """Strict JSON, which has no NaN or infinity: those become null."""
    return json.dumps(_finite(record), indent=indent, allow_nan=False)


def _finite(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, Mapping):
        return {name: _finite(item) for name, item in value.items()}
    return value


def to_yaml(values: object) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def from_yaml(text: str | bytes) -> Any:
    """Parses YAML as plain data. Uses libyaml if it is there, which is ten times as fast."""
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))


class RunFolder:
    """The files of one run. None depends on where the folder is, so it can be moved or copied."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config_file, self.gin_file = path / CONFIG, path / _GIN
        self.metrics_file, self.log_file = path / _METRICS, path / _LOG
        self.summary_file = path / _SUMMARY
        self.output_file = path / "output.log"
        """What a sweep's job would have printed to a terminal."""
        self.probes_folder, self.profile_folder = path / "probes", path / "profile"
        self.source_folder = path / SOURCE
        self.checkpoint_store = CheckpointStore(path / _CHECKPOINTS)

    @classmethod
    def existing(cls, path: Path) -> Self:
        """Opens a run's folder. Refuses any other path, and a folder of a newer format."""
        folder = cls(path)
        try:
            if not folder.config_file.is_file():
                raise UsageError(_why_no_run(path))
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
        folder.read_summary()  # It checks the format version.
        return folder

    def read_config(self) -> dict[str, Any]:
        """The saved settings as plain data, in the newest format. They are not checked."""
        try:
            config = from_yaml(self.config_file.read_bytes())
        except OSError as error:
            raise StorageError(f"Cannot read {self.config_file}: {error.strerror}.") from error
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            reason = getattr(error, "problem", None) or " ".join(str(error).split())
            raise StorageError(f"{self.config_file} is damaged: {reason}.") from error
        if not isinstance(config, dict):
            raise StorageError(f"{self.config_file} is damaged: it holds no settings.")
        return RUN_FORMAT.read("config", config, self.path)

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Writes `config.yaml`, with its own format version, as it is used without the summary."""
        write_text(self.config_file, to_yaml({VERSION_KEY: RUN_FORMAT.version, **config}))

    def read_summary(self) -> dict[str, Any]:
        """Reads `summary.json`. A missing or unparsable one is empty, as a run can do without."""
        try:
            summary = json.loads(self.summary_file.read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        except OSError as error:
            raise StorageError(f"Cannot read {self.summary_file}: {error.strerror}.") from error
        if not (summary and isinstance(summary, dict)):
            return {}
        return {VERSION_KEY: RUN_FORMAT.version, **RUN_FORMAT.read("summary", summary, self.path)}

    def status(self, summary: Mapping[str, Any]) -> str:
        """The summary's status; `waiting` without one, and `interrupted` if the run was killed."""
        status = str(summary.get("status", "waiting"))
        if status == "running" and not is_locked(self.path):
            # It may have ended since the summary was read.
            status = str(self.read_summary().get("status", status))
            return "interrupted" if status == "running" else status
        return status

    def write_summary(self, summary: Mapping[str, Any], *, last: bool = False) -> None:
        """Writes `summary.json`. On a full disk, the `last` one overwrites the old in place."""
        file = self.summary_file
        text = to_json({VERSION_KEY: RUN_FORMAT.version, **summary}, indent=2) + "\n"
        try:
            write_text(file, text)
        except StorageError:
            if not last:
                raise
            with writing(file), file.open("r+b") as stream:
                stream.write(text.encode())
                stream.truncate()


def _why_no_run(path: Path) -> str:
    if not path.exists():
        return f"{path} does not exist. Name a run's folder."
    if around := next((up for up in path.parents[:3] if (up / CONFIG).is_file()), None):
        return f"{path} is not a run's folder. Did you mean {around}?"
    if inside := sorted(path.glob(f"*/{CONFIG}")):
        return f"{path} holds {counted(len(inside), 'run')}. Name one, such as {inside[-1].parent}."
    return f"{path} is not a run's folder: it has no {CONFIG}."
