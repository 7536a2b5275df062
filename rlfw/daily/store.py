"""A model's folder: a file for each version, and the arrays that they name.

The newest version is the current one. It comes into being by one rename, after all that it names
is on the disk, so a reader needs no lock and a kill changes nothing.
"""

import contextlib
import datetime
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
import zstandard

from rlfw.config.discovery import default_registry
from rlfw.config.plugins import sound
from rlfw.config.registry import Registry
from rlfw.core.errors import StorageError, UsageError
from rlfw.core.state import State
from rlfw.core.types import Array
from rlfw.storage.arrays import SharedArrays, content_name, read_shared
from rlfw.storage.checkpoint import DamageError
from rlfw.storage.files import sync_folder, write_text, writing
from rlfw.storage.lock import LOCK_FILE, locked
from rlfw.storage.migrations import MODEL_FORMAT, VERSION_KEY
from rlfw.storage.model_format_2 import DerivedBlock

MARKER = "model.json"
_VERSIONS, _ARRAYS, WANDB_FOLDER = "versions", "arrays", "wandb"
_OURS = {MARKER, f".{MARKER}.partial", _VERSIONS, _ARRAYS, LOCK_FILE, "lost+found", ".DS_Store"}


@dataclass(frozen=True)
class SavedBlock:
    file: Path

    def load(self) -> Array:
        advice = "Restore it from a backup, or go back with rlfw daily rollback."
        try:
            array = read_shared(self.file)
        except (OSError, ValueError, SyntaxError, zstandard.ZstdError) as error:
            cause = getattr(error, "strerror", None) or "it is damaged"
            raise DamageError(f"Cannot read {self.file}: {cause}. {advice}") from error
        if content_name(array) != self.file.name:
            raise DamageError(f"{self.file} does not match its checksum. {advice}")
        return array


def saved_block(value: object) -> SavedBlock | None:
    """Returns the file that a value of a version's state is read from, if any."""
    value = value.source if isinstance(value, DerivedBlock) else value
    return value if isinstance(value, SavedBlock) else None


@dataclass(frozen=True, kw_only=True)
class Version:
    number: int
    parent: int | None
    """The version that a rollback would return to."""
    made: str
    note: str
    config: dict[str, Any]
    state: State
    """Each array in the state is a block until it is loaded."""
    days: list[dict[str, Any]]
    """The days that were learned to make this version."""


def now() -> str:
    return datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")


def loaded(state: Mapping[str, Any]) -> State:
    blocks = SavedBlock, DerivedBlock
    return {name: one.load() if isinstance(one, blocks) else one for name, one in state.items()}


class Store:
    """Reads and writes the versions in a model's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._arrays = SharedArrays(folder / _ARRAYS)

    def numbers(self) -> list[int]:
        """Returns the numbers of the versions that are kept, oldest first."""
        if (marked := self._marked_format()) is not None:
            MODEL_FORMAT.check(marked, self.folder)
        names = (file.name for file in self.folder.glob(f"{_VERSIONS}/*.json"))
        return sorted(int(name[:-5]) for name in names if re.fullmatch(r"\d{6,}\.json", name))

    def signature(self) -> tuple[int, int] | None:
        """Returns a value that changes with the newest version, or None if there is none."""
        numbers = self.numbers()
        return (numbers[-1], self._file(numbers[-1]).stat().st_mtime_ns) if numbers else None

    def _marked_format(self) -> object:
        """Returns the folder's format, or None if its marker is missing or damaged.

        Each version names its own format too.
        """
        try:
            return json.loads((self.folder / MARKER).read_bytes())[VERSION_KEY]
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def _file(self, number: int) -> Path:
        return self.folder / _VERSIONS / f"{number:06}.json"

    def read(self, number: int | None = None, *, loading: str | None = None) -> Version:
        """Reads a version, by default the newest, and loads the arrays under prefix `loading`.

        A reader holds no lock, so a writer may delete what it is reading. It then tries again.
        """

        def attempt() -> Version:
            version = self._read(number)
            wanted = {k: v for k, v in version.state.items() if loading and k.startswith(loading)}
            return replace(version, state=version.state | loaded(wanted))

        with contextlib.suppress(StorageError):
            return attempt()
        return attempt()

    def _read(self, number: int | None) -> Version:
        if not (numbers := self.numbers()):
            problem = "holds no daily model" if self.folder.exists() else "does not exist"
            raise UsageError(f"{self.folder} {problem}. rlfw daily init or train makes one.")
        if number is not None and number not in numbers:
            raise UsageError(
                f"{self.folder} has no version {number}. It keeps versions {numbers[0]} to "
                f"{numbers[-1]}; rlfw daily history lists them."
            )
        file = self._file(numbers[-1] if number is None else number)
        try:
            record = dict(json.loads(file.read_bytes()))
        except OSError as error:
            raise StorageError(f"Cannot read {file}: {error.strerror}.") from error
        except (ValueError, TypeError):
            record = {}
        written_in = MODEL_FORMAT.check(record.get(VERSION_KEY, 1), self.folder)
        if record.pop("checksum", None) != _checksum(record):
            raise DamageError(f"{file} is damaged. Go back with rlfw daily rollback.")
        del record[VERSION_KEY]
        arrays = record.pop("arrays").items()
        blocks = {key: SavedBlock(self.folder / _ARRAYS / Path(name).name) for key, name in arrays}
        config = MODEL_FORMAT.migrate("config", record.pop("config"), written_in)
        stored = record.pop("values") | blocks | {"config": config}
        state = dict(MODEL_FORMAT.migrate("state", stored, written_in))
        del state["config"]
        made = {k: DerivedBlock.of(v) for k, v in state.items() if isinstance(v, np.ndarray)}
        return Version(config=config, state=state | made, **record)

    def readable(self) -> Iterator[Version]:
        """Yields the versions whose records are not damaged, newest first."""
        for number in reversed(self.numbers()):
            try:
                version = self._read(number)
            except DamageError:
                continue
            except (StorageError, UsageError):
                if self._file(number).exists():  # Else a writer has just pruned it.
                    raise
            else:
                yield version

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Holds the writer's lock. A folder made here is deleted again unless it gets a version."""
        with writing(self.folder), contextlib.ExitStack() as stack:
            self.check_usable()
            is_new = not self.folder.exists()
            self.folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(self.folder))
            try:
                yield
            finally:
                if is_new and not self.numbers():
                    shutil.rmtree(self.folder, ignore_errors=True)

    def check_usable(self) -> None:
        """Refuses a path that is neither a model nor a place for a new one."""
        if self.folder.is_file() or (self._has_other_files() and not self.numbers()):
            raise UsageError(
                f"{self.folder} exists, and is no daily model. The model's folder comes "
                "first, before any logs. Name a new one."
            )

    def _has_other_files(self) -> bool:
        return any(entry.name not in _OURS for entry in self.folder.glob("*"))

    def stored(self, state: State) -> State:
        """Writes a state's arrays, and returns the state with blocks of this folder for them."""

        def saved(value: Any) -> Any:
            if isinstance(value, SavedBlock):
                return value
            value = value.load() if hasattr(value, "load") else value
            if isinstance(value, np.ndarray):
                return SavedBlock(self.folder / _ARRAYS / self._arrays.put(value)[0])
            return json.loads(json.dumps(value, default=np.generic.item))

        return {name: saved(value) for name, value in state.items()}

    def write(self, version: Version) -> None:
        record = {VERSION_KEY: MODEL_FORMAT.version, **vars(version)}
        state = self.stored(record.pop("state"))
        arrays = {key: one.file.name for key, one in state.items() if isinstance(one, SavedBlock)}
        record |= {"values": {key: state[key] for key in state if key not in arrays}}
        record |= {"arrays": arrays}
        self._arrays.sync()
        if self._marked_format() != MODEL_FORMAT.version:
            write_text(self.folder / MARKER, json.dumps({VERSION_KEY: MODEL_FORMAT.version}) + "\n")
        (self.folder / _VERSIONS).mkdir(exist_ok=True)
        sync_folder(self.folder)
        text = json.dumps(record | {"checksum": _checksum(record)})
        write_text(self._file(version.number), text + "\n")
        sync_folder(self.folder / _VERSIONS)

    def prune(self, days: float) -> None:
        """Deletes the versions that were replaced `days` ago, and the arrays that none names."""
        oldest = datetime.datetime.now(datetime.UTC) - datetime.timedelta(min(days, 10**5))
        needed: set[str] = set()
        numbers, read = self.numbers(), set()
        for version in self.readable():
            read.add(version.number)
            # From the file, since a migration may have replaced an array in the state.
            needed.update(json.loads(self._file(version.number).read_bytes())["arrays"].values())
            if datetime.datetime.fromisoformat(version.made) <= oldest:
                for number in numbers[: numbers.index(version.number)]:
                    self._file(number).unlink()
                break
        if read >= set(self.numbers()):  # A damaged record may yet be restored.
            self._arrays.keep_only(needed)


def _checksum(record: Mapping[str, Any]) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(record).encode())


def registry_for_model(folder: Path, *, quiet: bool = False) -> Registry:
    """Returns a registry with the plugins that a model was trained with, from any working folder.

    An unreadable model gives the default registry, and whoever reads it next reports the error.
    """
    recorded = None
    with contextlib.suppress(OSError, StorageError, UsageError):
        recorded = Store(folder).read().config.get("plugins")
    return default_registry(sound(recorded), quiet=quiet)
