"""Sends rlfw's messages to the console and to `run.log`."""

import logging
import logging.handlers
import sys
from pathlib import Path
from typing import Self

from tqdm import tqdm


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = record.levelno >= logging.WARNING
        stream = sys.stderr if warning else sys.stdout
        tqdm.write(f"{'warning: ' if warning else ''}{record.getMessage()}", file=stream)
        stream.flush()


class Journal:
    """A context that leaves logging as it found it. Debug messages reach only the file."""

    def __init__(self) -> None:
        self._logger = logging.getLogger("rlfw")
        self._console = _AboveTheBar(logging.INFO)
        # It holds everything until it has a target, and nothing from then on.
        self._relay = logging.handlers.MemoryHandler(capacity=1)
        self._file: logging.Handler | None = None

    def __enter__(self) -> Self:
        self._before = self._logger.level, self._logger.propagate
        self._logger.setLevel(logging.DEBUG)
        self._logger.propagate = False
        self._logger.addHandler(self._console)
        self._logger.addHandler(self._relay)
        return self

    def keep_in(self, file: Path) -> None:
        """Writes the messages so far, and all later ones, to `file`."""
        self._file = logging.FileHandler(file, encoding="utf-8")
        self._file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._relay.setTarget(self._file)
        self._relay.flush()

    def __exit__(self, *exception: object) -> None:
        for handler in filter(None, (self._console, self._relay, self._file)):
            self._logger.removeHandler(handler)
            handler.close()
        level, self._logger.propagate = self._before
        self._logger.setLevel(level)
