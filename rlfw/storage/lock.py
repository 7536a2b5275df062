"""Keeps a second process out of a folder, also one on another machine.

The lock is `flock`, which the kernel frees when its process dies. Some cluster file systems keep
it to one machine without saying so. The owner therefore also rewrites the lock's file every few
seconds, and a process that finds another machine's name there watches it for signs of life.
"""

import contextlib
import errno
import fcntl
import itertools
import logging
import os
import platform
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from rlfw.core.errors import UsageError

LOCK_FILE = ".lock"
_BEAT_SECONDS = 3.0
_BEATS_TO_MISS = 4
# Long enough to outlast another process's `is_locked`.
_RETRY_SECONDS = (0.02, 0.05, 0.1)
# The oldest heartbeat that `is_locked` takes as live. Allows for clock skew and cached times.
_FRESH_SECONDS = 120.0
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)

_log = logging.getLogger(__name__)
_held: weakref.WeakSet[BinaryIO] = weakref.WeakSet()


class InUseError(UsageError):
    """Another process has locked the folder."""


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Holds the lock of `folder`, or raises `InUseError` if another process does."""
    file = folder / LOCK_FILE
    with os.fdopen(os.open(file, os.O_RDWR | os.O_CREAT, 0o666), "r+b", buffering=0) as stream:
        for pause in (0, *_RETRY_SECONDS):
            time.sleep(pause)
            if (taken := _flock(stream, fcntl.LOCK_EX)) is not False:
                break
        if taken is False or (_may_have_unseen_owner(file, taken) and _has_heartbeat(file)):
            owner = _read(file).partition("\n")[0] or "another process"
            raise InUseError(f"{folder} is in use by {owner}. Wait for it, or stop it.")
        if taken is None:
            _log.warning(
                f"{folder} is on a file system without locks. Two processes that start on it at "
                "the same moment would not see each other."
            )
        _held.add(stream)
        with _heartbeat(stream):
            yield


def is_locked(folder: Path) -> bool:
    """Whether a live process holds the lock of `folder`. Does not wait or write."""
    file = folder / LOCK_FILE
    try:
        with file.open("rb") as stream:
            if (taken := _flock(stream, fcntl.LOCK_SH)) is False:
                return True
        fresh = time.time() - file.stat().st_mtime < _FRESH_SECONDS
        return fresh and _may_have_unseen_owner(file, taken)
    except OSError:
        return False


def _flock(stream: BinaryIO, kind: int) -> bool | None:
    """Tries to lock `stream`. Returns whether it did, or None on a file system without locks."""
    try:
        fcntl.flock(stream, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno in _NO_LOCKS:
            return None
        raise
    return True


def _may_have_unseen_owner(file: Path, taken: bool | None) -> bool:
    owner = _read(file).partition("\n")[0]
    return bool(owner) and (taken is None or not owner.endswith(f" on {platform.node()}"))


def _has_heartbeat(file: Path) -> bool:
    """Watches the lock's file for a few heartbeats, and returns whether its owner rewrote it."""
    first, deadline = _read(file), time.monotonic() + _BEATS_TO_MISS * _BEAT_SECONDS
    while (now := _read(file)) == first and time.monotonic() < deadline:
        time.sleep(_BEAT_SECONDS / 10)
    return now not in (first, "")


def _read(file: Path) -> str:
    """Reads the lock's file. Opening it each time makes a network file system fetch it anew."""
    with file.open("rb") as stream:
        return stream.read(300).decode(errors="replace")


@contextlib.contextmanager
def _heartbeat(stream: BinaryIO) -> Iterator[None]:
    owner, count = f"process {os.getpid()} on {platform.node()}", itertools.count()
    done = threading.Event()

    def beat() -> None:
        with contextlib.suppress(OSError, ValueError):  # A full disk is for others to report.
            stream.truncate(os.pwrite(stream.fileno(), f"{owner}\n{next(count)}".encode(), 0))
            os.fsync(stream.fileno())

    def keep_beating() -> None:
        while not done.wait(_BEAT_SECONDS):
            beat()

    beat()
    heart = threading.Thread(target=keep_beating, name="rlfw-lock", daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        with contextlib.suppress(OSError, ValueError):
            stream.truncate(0)


def _close_inherited_locks() -> None:
    """Closes the locks in a forked child, since an env's helper process may outlive the run."""
    for stream in list(_held):
        stream.close()


os.register_at_fork(after_in_child=_close_inherited_locks)
