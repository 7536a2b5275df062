"""A plugin's origin and source, as a run records them, and the messages about its errors."""

import hashlib
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rlfw.storage.run_folder import CONFIG, SOURCE

Record = Mapping[str, Any]
"""A plugin as a run or a sweep stores it: `name`, `origin`, `local`, `sha256` and `parts`."""
_KEYS = {"name", "origin", "local", "sha256", "parts"}


@dataclass(frozen=True)
class Plugin:
    name: str
    origin: str
    """The plugin's package and version, or the path of a local one."""
    local: bool = False
    sha256: str = ""
    files: Mapping[str, bytes] = field(default_factory=dict, compare=False, repr=False)
    """The plugin's Python files as they were imported, by their paths from `sys.path`."""

    @property
    def modules(self) -> Iterator[str]:
        for path in self.files:
            yield path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")

    def record(self, parts: Sequence[str]) -> Record:
        own = {name: getattr(self, name) for name in ("name", "origin", "local", "sha256")}
        return own | {"parts": parts}

    def __str__(self) -> str:
        return f"plugin {self.name} ({self.origin})"


def choosing_key(kind: str) -> str:
    """Returns the key of a saved config that holds the name of a part of this kind."""
    return f"{kind}.name" if kind in ("env", "buffer", "agent") else f"agent.{kind}"


def python_files(roots: Iterable[Path]) -> dict[str, bytes]:
    """Reads the Python files that `roots` are or hold, by their paths from the roots' parents."""
    return {
        name.as_posix(): file.read_bytes()
        for root in roots
        for file in (sorted(root.rglob("*.py")) if root.is_dir() else [root])
        if file.is_file() and _is_own(name := file.relative_to(root.parent), root.parent)
    }


def _is_own(name: Path, folder: Path) -> bool:
    """Whether a file is neither hidden nor part of a run's copy of its source."""
    copied = any(
        above.name == SOURCE and (folder / above).with_name(CONFIG).is_file()
        for above in name.parents[:-2]
    )
    return not (copied or any(part.startswith(".") for part in name.parts))


def source_hash(files: Mapping[str, bytes]) -> str:
    """Returns the SHA-256 of the files' names and contents, ignoring CRLF line ends."""
    digest = hashlib.sha256()
    for name, content in files.items():
        text = content.replace(b"\r\n", b"\n")
        digest.update(f"{name}:{len(text)}:".encode() + text)
    return digest.hexdigest()


def sound(stored: object) -> list[Record]:
    """Returns the plugin records in `stored`, without any that an edit has damaged."""
    records = stored if isinstance(stored, list) else []
    return [one for one in records if isinstance(one, dict) and one.keys() >= _KEYS]


def changes(before: Sequence[Record], now: Sequence[Record]) -> dict[str, str]:
    """Maps the name of each plugin whose source has changed to a sentence that says so."""
    hashes = {record["name"]: str(record["sha256"]) for record in before}
    return {
        record["name"]: f"The plugin {record['name']} ({record['origin']}) has changed: "
        f"its source had the hash {old[:12]}, and now has {record['sha256'][:12]}."
        for record in now
        if (old := hashes.get(record["name"])) and old != record["sha256"]
    }


def cause(error: BaseException) -> str:
    """Describes an error in one line, with the last frame that is not rlfw's or Python's own."""
    text = " ".join(f"{type(error).__name__}: {error}".split()).rstrip(".:")
    own = str(Path(__file__).parents[1]) + "/", "<"
    standard, installed = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        python = frame.filename.startswith(standard) and not frame.filename.startswith(installed)
        if not (python or frame.filename.startswith(own)):
            return f"{text}, at {frame.filename}:{frame.lineno}."
    return f"{text}."
