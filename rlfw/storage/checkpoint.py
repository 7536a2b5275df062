"""One checkpoint: a folder of plain data, with a manifest that holds each file's checksum."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from rlfw.core.errors import StorageError
from rlfw.core.state import State
from rlfw.storage.arrays import SharedArrays, read_shared
from rlfw.storage.files import atomic_write, checksum, sync_folder
from rlfw.storage.migrations import RUN_FORMAT, VERSION_KEY

SHARED = "shared"

Entries = Iterable[tuple[str, Any]]

_MANIFEST, _MANIFEST_CHECKSUM = "manifest.json", "manifest.xxh128"
_SHARED_FROM_BYTES = 2**15


class DamageError(StorageError):
    """A checkpoint's file is not as it was written."""


def write_checkpoint(
    folder: Path, step: int, state: State, buffer: Entries | None, shared: SharedArrays
) -> None:
    """Writes a checkpoint into a new folder.

    Only the buffer's arrays are shared, so that no one damaged file can spoil every policy.
    """
    folder.mkdir()
    parts = {"state": _write_part(folder / "state.npz", state.items(), None)}
    if buffer is not None:
        parts["buffer"] = _write_part(folder / "buffer.npz", buffer, shared)
        shared.sync()
    manifest = {VERSION_KEY: RUN_FORMAT.version, "step": step, "parts": parts}
    with atomic_write(folder / _MANIFEST) as stream:
        stream.write(json.dumps(manifest, default=np.generic.item).encode())
    with atomic_write(folder / _MANIFEST_CHECKSUM) as stream:
        stream.write(checksum(folder / _MANIFEST).encode())
    sync_folder(folder)


def _write_part(file: Path, entries: Entries, shared: SharedArrays | None) -> dict[str, Any]:
    values: State = {}
    own: State = {}
    files: dict[str, tuple[str, str]] = {}
    for name, value in entries:
        if not isinstance(value, np.ndarray):
            values[name] = value
        elif shared and value.nbytes >= _SHARED_FROM_BYTES:
            files[name] = shared.put(value)
        else:
            own[name] = value
    with atomic_write(file) as stream:
        np.savez(stream, allow_pickle=False, **own)
    return {"values": values, "checksum": checksum(file), "shared": files}


class Checkpoint:
    """Reads one checkpoint. Opening verifies its manifest, and `verify` its other files."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        checksum_file = folder / _MANIFEST_CHECKSUM
        _verify(checksum_file, None)
        try:
            _verify(folder / _MANIFEST, checksum_file.read_text(errors="replace"))
        except DamageError as error:
            raise DamageError(f"{error} ({_MANIFEST_CHECKSUM})") from None
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        self._version = RUN_FORMAT.check(manifest[VERSION_KEY], folder)
        self.step: int = manifest["step"]
        self._parts: dict[str, dict[str, Any]] = manifest["parts"]

    @staticmethod
    def is_at(folder: Path) -> bool:
        """Whether `folder` is a checkpoint's, whole or not."""
        names = _MANIFEST_CHECKSUM, "state.npz"
        return any(os.path.isfile(folder / name) for name in names)  # noqa: PTH113

    @property
    def has_buffer(self) -> bool:
        return "buffer" in self._parts

    @property
    def shared_files(self) -> dict[str, str]:
        """The checksums of the shared arrays that this checkpoint needs, by file name."""
        return dict(file for part in self._parts.values() for file in part["shared"].values())

    def copy_of(self, document: Literal["config", "summary"]) -> dict[str, Any]:
        """The checkpoint's copy of what a resume needs from that file. A best policy has none."""
        copy: dict[str, Any] = self._parts["state"]["values"][document]
        return RUN_FORMAT.migrate(document, copy, self._version)

    @property
    def best_return(self) -> float | None:
        """A best policy's mean return, or None for any other checkpoint."""
        mean_return: float | None = self._parts["state"]["values"].get("eval_return")
        return mean_return

    def verify(self, *, buffer: bool) -> None:
        _verify(self.folder / "state.npz", self._parts["state"]["checksum"])
        if buffer and self.has_buffer:
            _verify(self.folder / "buffer.npz", self._parts["buffer"]["checksum"])
            for name, expected in self.shared_files.items():
                _verify(self.folder.parent / SHARED / name, expected)

    def state(self) -> State:
        """The saved state of everything but the buffer."""
        return RUN_FORMAT.migrate("state", self._own("state"), self._version)

    def buffer(self) -> Mapping[str, Any]:
        """The buffer's saved state. Large arrays are read only as they are looked up."""
        folder, shared = self.folder.parent / SHARED, self._parts["buffer"]["shared"]
        files = {name: folder / file for name, (file, _) in shared.items()}
        return RUN_FORMAT.migrate("buffer", _LazyState(self._own("buffer") | files), self._version)

    def buffer_bytes(self) -> int:
        """The buffer's size on disk, with the files that other checkpoints share."""
        shared = (self.folder.parent / SHARED / name for name in self.shared_files)
        return sum(file.stat().st_size for file in (self.folder / "buffer.npz", *shared))

    def _own(self, part: str) -> State:
        values: State = self._parts[part]["values"]
        with np.load(self.folder / f"{part}.npz", allow_pickle=False) as arrays:
            return values | dict(arrays)


def _verify(file: Path, expected: str | None) -> None:
    try:
        found = checksum(file)
    except FileNotFoundError:
        raise DamageError(f"{file} is missing") from None
    except OSError as error:
        # This error may be temporary, so it is no reason to set a checkpoint aside.
        raise StorageError(f"Cannot read {file}: {error.strerror}.") from error
    if expected not in (None, found):
        raise DamageError(f"{file} does not match its checksum")


class _LazyState(Mapping[str, Any]):
    """A mapping whose `Path` values are read as shared arrays when they are looked up."""

    def __init__(self, values_and_files: State) -> None:
        self._entries = values_and_files

    def __getitem__(self, name: str) -> Any:
        entry = self._entries[name]
        return read_shared(entry) if isinstance(entry, Path) else entry

    def __contains__(self, name: object) -> bool:
        """Tests for a name without reading its array, as `Mapping`'s method would."""
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
