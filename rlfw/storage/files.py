"""Writes files so that a kill, a power cut or a full disk leaves the old one or the new one."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import xxhash

from rlfw.core.errors import StorageError, UsageError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns an `OSError` inside into a `StorageError` that says why `path` cannot be written."""
    try:
        yield
    except OSError as error:
        cause = f"the disk is full ({error.strerror})" if error.errno in DISK_FULL else None
        raise StorageError(f"Cannot write {path}: {cause or error.strerror or error}.") from error


def check_empty(folder: Path, flag: str = "-o") -> None:
    """Refuses the output folder that `flag` names, unless it is new or empty."""
    with writing(folder):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"{flag} {folder} already exists. Name a new folder.")


@contextlib.contextmanager
def atomic_write(file: Path) -> Iterator[BinaryIO]:
    """Yields a stream whose bytes are synced, and then replace `file` atomically."""
    partial = file.with_name(f".{file.name}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def write_text(file: Path, text: str) -> None:
    with writing(file), atomic_write(file) as stream:
        stream.write(text.encode())


def sync_folder(folder: Path) -> None:
    """Syncs `folder`, so that its new and renamed entries survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems do not sync folders.
            raise
    finally:
        os.close(descriptor)


def checksum(file: Path) -> str:
    """The file's XXH128 hash, as `xxhsum -H2` prints it."""
    digest = xxhash.xxh3_128()
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.hexdigest()
