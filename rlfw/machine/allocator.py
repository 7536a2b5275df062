"""Has glibc keep freed memory, which it would hand back and fault in again at every update."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_BYTES = {_M_TRIM_THRESHOLD: 2**28, _M_TOP_PAD: 2**26, _M_MMAP_THRESHOLD: 2**25}


def keep_freed_memory() -> None:
    """Up to 256 MB. It leaves alone any allocator that the user has chosen or tuned."""
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not tuned:
        for option, size in _BYTES.items():
            ctypes.CDLL(None).mallopt(option, size)
