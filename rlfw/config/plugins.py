"""Where a plugin is from, what a run records of it, and the words for its faults."""

import hashlib
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Record = Mapping[str, Any]
"""A plugin as a run or a sweep stores it: `name`, `origin`, `local`, `sha256` and `parts`."""
_KEYS = {"name", "origin", "local", "sha256", "parts"}


@dataclass(frozen=True)
class Plugin:
    name: str
    origin: str
    """Its package and version, or the path of a local one."""
    local: bool = False
    sha256: str = ""

    def __str__(self) -> str:
        return f"plugin {self.name} ({self.origin})"


def source_hash(roots: Iterable[Path]) -> str:
    """Of the Python files that `roots` are or hold. Neither their place nor line ends count."""
    digest = hashlib.sha256()
    for root in roots:
        for file in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            if file.is_file() and not _is_hidden(name := file.relative_to(root.parent)):
                text = file.read_bytes().replace(b"\r\n", b"\n")
                digest.update(f"{name.as_posix()}:{len(text)}:".encode() + text)
    return digest.hexdigest()


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def sound(stored: object) -> list[Record]:
    """Passes over what an edit has damaged."""
    records = stored if isinstance(stored, list) else []
    return [one for one in records if isinstance(one, dict) and one.keys() >= _KEYS]


def changes(before: Sequence[Record], now: Sequence[Record]) -> Iterator[str]:
    """A sentence for each plugin whose source differs."""
    hashes = {record["name"]: str(record["sha256"]) for record in before}
    for record in now:
        if (old := hashes.get(record["name"])) and old != record["sha256"]:
            yield (
                f"The plugin {record['name']} ({record['origin']}) has changed: "
                f"its source had the hash {old[:12]}, and now has {record['sha256'][:12]}."
            )


def cause(error: BaseException) -> str:
    """One line, with the last place in the traceback that is not rlfw's or Python's own."""
    text = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".:")
    own = str(Path(__file__).parents[1]) + "/", "<"
    standard, installed = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        python = frame.filename.startswith(standard) and not frame.filename.startswith(installed)
        if not (python or frame.filename.startswith(own)):
            return f"{text}, at {frame.filename}:{frame.lineno}."
    return f"{text}."
