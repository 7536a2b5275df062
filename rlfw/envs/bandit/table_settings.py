"""The settings of the bandit envs that are made from a table."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from rlfw.core.errors import UsageError
from rlfw.core.settings import setting
from rlfw.envs.bandit.settings import BanditSettings
from rlfw.tables.settings import FeatureSettings, ReadSettings, as_name

if TYPE_CHECKING:
    from rlfw.tables.table import Table

_UCI = "https://archive.ics.uci.edu/dataset"


@dataclass(frozen=True, kw_only=True)
class TableSettings(ReadSettings, BanditSettings):
    ends = True
    # The env's state holds a fingerprint of the data, however it is read.
    adjustable: ClassVar[tuple[str, ...]] = ("path", "separator", "decimal", "encoding", "header")
    origin: ClassVar[str]
    """Advice on what to give as `path`, for error messages."""
    names: ClassVar[tuple[str, ...]] = ()
    """The columns of a file that has no header."""
    member: ClassVar[str | None] = None
    """The file's name within the zip in which it is published."""

    path: str | None = setting(None, "The table's file.")

    def __post_init__(self) -> None:
        super().__post_init__()
        # A resume, or a sweep's job, may start in another folder.
        path = self.path and os.path.abspath(os.path.expanduser(self.path))  # noqa: PTH100, PTH111
        object.__setattr__(self, "path", path or None)

    def open(self) -> "Table":
        from rlfw.tables.table import Table  # Here, since Arrow is slow to import.

        if self.path is None:
            raise UsageError(f"env.path is not set. {self.origin}")
        if not os.path.exists(self.path):  # noqa: PTH110
            raise UsageError(f"env.path={self.path} does not exist. {self.origin}")
        return Table(self.path, self, names=self.names, member=self.member)

    def steps_in_data(self) -> int | None:
        if self.path is None or not os.path.isfile(self.path):  # noqa: PTH113
            return None
        status = Path(self.path).stat()
        return _count_rows(self, (status.st_size, status.st_ctime_ns))


@functools.lru_cache(maxsize=64)
def _count_rows(settings: TableSettings, version: object) -> int:
    """Counts a table's rows. The count is cached, since a sweep asks for each of its jobs."""
    if rows := sum(map(len, settings.open().chunks())):
        return rows
    raise UsageError(f"{settings.path} has no rows below its header.")


@dataclass(frozen=True, kw_only=True)
class ClassificationSettings(FeatureSettings, TableSettings):
    """Any labelled table: each row once, shuffled, with reward 1 for the right label."""

    origin = "Name a CSV, TSV, Parquet or JSON Lines file with a row for each example."

    label: str = setting("label", "The column that holds each row's class.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "label", as_name(self.label))
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class StatlogSettings(TableSettings):
    """UCI's Statlog (Shuttle), as in Riquelme et al. 2018."""

    origin = (
        f"Download Statlog (Shuttle) from {_UCI}/148/statlog+shuttle, "
        "and name the zip, shuttle.trn.Z or shuttle.trn."
    )
    names = (*(f"a{number}" for number in range(1, 10)), "class")
    member = "shuttle.trn"


@dataclass(frozen=True, kw_only=True)
class MushroomSettings(TableSettings):
    """UCI's Mushroom, as in Riquelme et al. 2018."""

    adjustable = (*TableSettings.adjustable, "draws")
    origin = (
        f"Download Mushroom from {_UCI}/73/mushroom, and name the zip or agaricus-lepiota.data."
    )
    names = (
        *("edibility", "cap-shape", "cap-surface", "cap-color", "bruises", "odor"),
        *("gill-attachment", "gill-spacing", "gill-size", "gill-color"),
        *("stalk-shape", "stalk-root", "stalk-surface-above-ring", "stalk-surface-below-ring"),
        *("stalk-color-above-ring", "stalk-color-below-ring", "veil-type", "veil-color"),
        *("ring-number", "ring-type", "spore-print-color", "population", "habitat"),
    )
    member = "agaricus-lepiota.data"

    draws: int = setting(50_000, "Mushrooms to draw, with replacement.", low=1)

    def steps_in_data(self) -> int:
        return self.draws
