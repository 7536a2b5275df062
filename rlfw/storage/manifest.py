"""`sweep.yaml`: a sweep's jobs, and all that is needed to start them from anywhere."""

import dataclasses
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from rlfw.core.errors import StorageError
from rlfw.storage.files import write_text
from rlfw.storage.migrations import RUN_FORMAT, VERSION_KEY
from rlfw.storage.run_folder import SWEEP, from_yaml, to_yaml

ARM = "sweep.arm"


@dataclass
class Entry:
    """One job of a sweep. Its run folder is named for its id, which never changes."""

    id: int
    varied: dict[str, str]
    """The overrides that set this job apart from the other jobs, and its seed."""
    config: dict[str, Any] | None = None
    """The job's config as in `config.yaml`, or None if the job is skipped."""
    skipped: str | None = None
    buffer_bytes: int = 0
    """The memory that the job's buffer takes when full."""
    trial: int | None = None
    """The number of the job's trial, in a search."""
    interpolates: bool = False
    """Whether any of its settings may have been made from its seed, as by `${seed}`."""

    @property
    def name(self) -> str:
        return " ".join(
            value if key == ARM else f"{key}={value}" for key, value in self.varied.items()
        )


@dataclass(kw_only=True)
class Search:
    """What a hyperparameter search needs to plan more trials."""

    sweeper: dict[str, Any]
    """Hydra's `hydra.sweeper`."""
    objective: str
    """The key in `summary.json`, or else the logged metric, that is optimised."""
    space: list[str]
    """The overrides that Optuna chooses from. With `fixed` and one of `seeds`, they make a job."""
    fixed: list[str]
    seeds: list[str]
    maximize: bool = True
    """For a logged metric. The others have a direction of their own."""


@dataclass(kw_only=True)
class Manifest:
    """The content of `sweep.yaml`."""

    id: str = field(default_factory=lambda: secrets.token_hex(4))
    overrides: list[str]
    """The sweep's overrides, as they were typed."""
    sources: dict[str, str] = field(default_factory=dict)
    """The values of Hydra's --config-path, --config-name and --config-dir, where given.

    Also `working_folder`, if that had plugins or YAML files.
    """
    plugins: list[Any] = field(default_factory=list)
    """The plugins that were present at the sweep's start, as `summary.json` records them."""
    launcher: dict[str, Any] = field(default_factory=dict)
    """Hydra's `hydra.launcher`."""
    search: Search | None = None
    amendments: list[str] = field(default_factory=list)
    """The overrides that a resume gave to every job."""
    jobs: list[Entry] = field(default_factory=list)

    @property
    def working_folder(self) -> Path | None:
        return Path(folder) if (folder := self.sources.get("working_folder")) else None

    @classmethod
    def read(cls, folder: Path) -> Self:
        file = folder / SWEEP
        try:
            values = dict(from_yaml(file.read_bytes()))
        except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
            raise StorageError(f"Cannot read {file}: {error}") from error
        version = RUN_FORMAT.check(values.pop(VERSION_KEY, None), folder)
        try:
            values = RUN_FORMAT.migrate("sweep", values, version)
            jobs = [Entry(**job) for job in values.pop("jobs")]
            search = values.pop("search")
            manifest = cls(**values, jobs=jobs, search=search and Search(**search))
        except KeyError as error:
            raise StorageError(f"{file} is damaged: it lacks {error}.") from None
        except TypeError as error:
            raise StorageError(f"{file} is damaged: {error}") from error
        for number, job in enumerate(jobs):
            if job.id != number or not isinstance(job.varied, dict):
                raise StorageError(f"{file} is damaged at job {number}.")
            if not isinstance(job.config, dict) and not job.skipped:
                raise StorageError(f"{file} is damaged: job {number} has no config.")
            job.config = job.config and RUN_FORMAT.migrate("config", job.config, version)
        return manifest

    def write(self, folder: Path) -> None:
        # YAML writes an object once and refers to it after that, which keeps the file short.
        sections: dict[str, Any] = {}
        jobs = []
        for job in self.jobs:
            record = {key: value for key, value in vars(job).items() if value is not None}
            if job.config:
                record["config"] = {
                    name: sections.setdefault(repr(section), section)
                    for name, section in job.config.items()
                }
            jobs.append(record)
        values = dataclasses.asdict(dataclasses.replace(self, jobs=[])) | {"jobs": jobs}
        write_text(folder / SWEEP, to_yaml({VERSION_KEY: RUN_FORMAT.version, **values}))
