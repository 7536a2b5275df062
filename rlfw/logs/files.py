"""Finds the logs, reward files and arms files that a command names."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import xxhash

from rlfw.core.errors import UsageError, listed

_TABLE = re.compile(
    r"\.(csv|tsv|tab|txt|parquet|pq|jsonl|ndjson|json|dsjson|vw)(\.gz)?$|\.zip$", re.I
)

_log = logging.getLogger(__name__)


def tables_in(paths: Sequence[Path], *, without: Collection[Path] = ()) -> list[Path]:
    """Lists the tables among files and folders, in the order given.

    Within a folder, and in a list that a shell has sorted, day2 comes before day10.
    """
    names = [str(path) for path in paths]
    if names in (sorted(names), sorted(names, key=lambda name: re.sub(r"[\W_]", "", name).lower())):
        paths = sorted(paths, key=_naturally)
    skipped, files = {path.resolve() for path in without}, dict[Path, Path]()
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist.")
        for file in _within(path, skipped) if path.is_dir() else [path]:
            if file.resolve() in skipped:
                continue
            if file.is_file() and not file.stat().st_size:
                _log.warning(f"{file} is empty.")
            else:
                files.setdefault(file.resolve(), file)
    return list(files.values())


def _within(folder: Path, skipped: Collection[Path]) -> list[Path]:
    """Lists the tables below a folder. A leading dot or underscore marks an unfinished file."""
    files = [
        file
        for file in sorted(folder.rglob("*"), key=_naturally)
        if file.is_file()
        and not any(
            re.match(r"[._]|~\$|(?i:readme|licen[cs]e)\b", part)
            for part in file.relative_to(folder).parts
        )
        and not any(parent in skipped for parent in file.resolve().parents)
    ]
    if others := [file.name for file in files if not _TABLE.search(file.name)]:
        _log.warning(f"In {folder}, these are not named as tables, and are left: {listed(others)}.")
    return [file for file in files if _TABLE.search(file.name)]


def _naturally(path: Path) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(path))]


def file_signature(file: Path) -> str:
    """Returns a hash that changes whenever the file is written, replaced or moved."""
    status = file.stat()
    facts = (file.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return xxhash.xxh3_64_hexdigest(repr(facts).encode())


@dataclass(frozen=True)
class LogFiles:
    """The logs, reward files and arms files of one call."""

    logs: Sequence[Path]
    rewards: Sequence[Path] = ()
    arms: Sequence[Path] = ()
    until: str | None = None
    """A time up to which all rewards have come, if that is after the last decision."""

    @classmethod
    def find(
        cls,
        logs: Sequence[Path],
        rewards: Sequence[Path] = (),
        arms: Sequence[Path] = (),
        *,
        until: str | None = None,
        without: Sequence[Path] = (),
    ) -> "LogFiles":
        """Expands folders. One may hold all three kinds, if rewards and arms are named as well."""
        others = [*without, *(of_arms := tables_in(arms, without=without))]
        others += (of_rewards := tables_in(rewards, without=others))
        return cls(tables_in(logs, without=others), of_rewards, of_arms, until)
