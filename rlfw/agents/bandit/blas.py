"""Holds BLAS to one thread.

More only spin on matrices this small, and the result would depend on the number of cores.
"""

import contextlib
import threading
from collections.abc import Iterator

import scipy.linalg  # noqa: F401  It has a BLAS of its own, which the controller must find.
from threadpoolctl import ThreadpoolController


class _SharedLimit:
    """The limit is the whole process's, so the first thread in sets it and the last lifts it."""

    def __init__(self) -> None:
        self._blas = ThreadpoolController().select(user_api="blas")
        self._lock, self._holders, self._lift = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._lift.enter_context(self._blas.limit(limits=1))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._lift.close()


one_blas_thread = _SharedLimit()
