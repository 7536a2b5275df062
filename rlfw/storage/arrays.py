"""Large arrays that checkpoints share: each is a compressed file that is named for its content."""

from collections.abc import Mapping, Set
from pathlib import Path

import numpy as np
import xxhash
import zstandard

from rlfw.core.types import Array
from rlfw.storage.files import atomic_write, checksum, sync_folder

# Atari frames shrink so much that compressing them is quicker than writing them.
_ZSTD_LEVEL = 1


class SharedArrays:
    """A content-addressed store of arrays.

    An existing file is reused only if this object wrote it, or was told to `trust` it.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._compressor = zstandard.ZstdCompressor(_ZSTD_LEVEL)
        self._verified: dict[str, tuple[str, int, int]] = {}

    def trust(self, checksums: Mapping[str, str]) -> None:
        """Marks files as verified, given their checksums by name."""
        for name, value in checksums.items():
            self._verified[name] = value, *self._stamp(name)

    def put(self, array: Array) -> tuple[str, str]:
        """Stores `array` unless it is there already, and returns its file's name and checksum."""
        name = content_name(array)
        if name not in self._verified or self._verified[name][1:] != self._stamp(name):
            self._folder.mkdir(exist_ok=True)
            with (
                atomic_write(self._folder / name) as stream,
                self._compressor.stream_writer(stream, closefd=False) as compressing,
            ):
                np.save(compressing, array, allow_pickle=False)
            self.trust({name: checksum(self._folder / name)})
        return name, self._verified[name][0]

    def sync(self) -> None:
        if self._folder.is_dir():
            sync_folder(self._folder)

    def keep_only(self, names: Set[str]) -> None:
        for file in list(self._folder.glob("*")):
            if file.name not in names and file.name.endswith((".npy.zst", ".partial")):
                self._verified.pop(file.name, None)
                file.unlink(missing_ok=True)

    def _stamp(self, name: str) -> tuple[int, int]:
        """A file's size and time, which change if something else writes to it or removes it."""
        try:
            status = (self._folder / name).stat()
        except FileNotFoundError:
            return -1, -1
        return status.st_size, status.st_mtime_ns


def content_name(array: Array) -> str:
    digest = xxhash.xxh3_128(f"{array.dtype.descr}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return f"{digest.hexdigest()}.npy.zst"


def read_shared(file: Path) -> Array:
    with zstandard.open(file) as stream:
        array: Array = np.lib.format.read_array(stream, allow_pickle=False)
    return array
