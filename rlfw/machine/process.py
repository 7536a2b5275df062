"""Sets up the process before TensorFlow starts: its environment variables and its allocator."""

import atexit
import contextlib
import ctypes
import gc
import os
import platform
import signal
from collections.abc import Iterator

STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2
"""A scheduler sends these to every process. A run's helpers outlast them, so that it can save."""


def set_tensorflow_environment() -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if platform.machine().lower() in ("x86_64", "amd64"):
        # Off by default on many processors, and a third faster on convolutions.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def add_flag(variable: str, flag: str) -> None:
    """Adds `--name=value` to the flags in an environment variable, unless they have that name."""
    if flag.partition("=")[0] not in (flags := os.environ.get(variable, "")):
        os.environ[variable] = f"{flags} {flag}".strip()


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Keeps the garbage collector off a large import, whose objects it would keep walking."""
    enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        atexit.register(gc.unfreeze)  # ale-py complains of emulators that are never freed.
        if enabled:
            gc.enable()


_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_BYTES = {_M_TRIM_THRESHOLD: 2**28, _M_TOP_PAD: 2**26, _M_MMAP_THRESHOLD: 2**25}


def keep_freed_memory() -> None:
    """Has glibc keep up to 256 MB of freed memory, which each update would fault in again.

    It leaves alone any allocator that the user has chosen or tuned.
    """
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        for option, size in _BYTES.items():
            ctypes.CDLL(None).mallopt(option, size)
