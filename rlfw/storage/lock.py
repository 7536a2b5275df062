"""Keeps a second process out of a folder."""

import contextlib
import errno
import fcntl
import logging
import os
import platform
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from rlfw.core.errors import UsageError

LOCK_FILE = ".lock"

_log = logging.getLogger(__name__)
_held: weakref.WeakSet[BinaryIO] = weakref.WeakSet()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The kernel frees the lock when its process dies. NFS honours it across machines."""
    with (folder / LOCK_FILE).open("a+b", buffering=0) as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            stream.seek(0)
            owner = stream.read(200).decode(errors="replace") or "another process"
            raise UsageError(f"{folder} is in use by {owner}. Wait for it, or stop it.") from None
        except OSError as error:
            if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP):
                raise
            _log.warning(f"{folder} is on a file system without locks. Run one process on it.")
        _held.add(stream)
        with contextlib.suppress(OSError):  # The name only serves the message above.
            stream.truncate(0)
            stream.write(f"process {os.getpid()} on {platform.node()}".encode())
        try:
            yield
        finally:
            with contextlib.suppress(OSError, ValueError):
                stream.truncate(0)


def _let_go() -> None:
    """An env's forked helper may outlive the run, and must not keep its lock."""
    for stream in list(_held):
        stream.close()


os.register_at_fork(after_in_child=_let_go)
