"""Sends rlfw's messages to the console and to `run.log`."""

import contextlib
import logging
import logging.handlers
import sys
from pathlib import Path
from typing import Self

from rlfw.storage.files import writing
from rlfw.tracking.console import say


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        stream = sys.stderr if warning else sys.stdout
        say(f"{'warning: ' if warning else ''}{record.getMessage()}", stream)


class _LogFile(logging.FileHandler):
    """A log file that ignores a full disk, which the run's other files report."""

    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            super().close()


class Journal:
    """A context in which rlfw's log goes to the console, and with its debug messages to a file.

    On exit it leaves logging as it found it.
    """

    def __init__(self, *, quiet: bool = False) -> None:
        """If `quiet`, only warnings are printed, and stdout is left alone."""
        self._logger = logging.getLogger("rlfw")
        self._console = _ConsoleHandler(logging.WARNING if quiet else logging.INFO)
        # Buffers every record until it has a target, and passes each on at once from then on.
        self._buffer = logging.handlers.MemoryHandler(capacity=1)
        self._file: logging.Handler | None = None

    def __enter__(self) -> Self:
        self._before = self._logger.level, self._logger.propagate
        self._logger.setLevel(logging.DEBUG)
        self._logger.propagate = False
        self._logger.addHandler(self._console)
        self._logger.addHandler(self._buffer)
        return self

    def keep_in(self, file: Path) -> None:
        """Writes the messages so far, and all later ones, to `file`."""
        with writing(file):
            self._file = _LogFile(file, encoding="utf-8", errors="backslashreplace")
        self._file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._buffer.setTarget(self._file)
        self._buffer.flush()

    def __exit__(self, *exception: object) -> None:
        for handler in filter(None, (self._console, self._buffer, self._file)):
            self._logger.removeHandler(handler)
            handler.close()
        level, self._logger.propagate = self._before
        self._logger.setLevel(level)
