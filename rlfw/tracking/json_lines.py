"""Writes `metrics.jsonl`."""

import itertools
import logging
import os
from pathlib import Path

from rlfw.storage.files import writing
from rlfw.storage.run_folder import to_json
from rlfw.tracking.tracker import Row

_log = logging.getLogger(__name__)


class JsonLines:
    """A tracker that appends each row to a file at once, so that a running job can be read."""

    def __init__(self, file: Path, keep: int = 0) -> None:
        """Drops the rows after the first `keep`, which a resumed run is about to make again."""
        self._file = file
        self.rows = self._size = 0
        with writing(file):
            with file.open("a+b") as stream:
                stream.seek(0)
                for line in itertools.islice(stream, keep):
                    if line.endswith(b"\n"):
                        self.rows, self._size = self.rows + 1, self._size + len(line)
                stream.truncate(self._size)
            self._stream = file.open("ab", buffering=0)
        if self.rows < keep:
            _log.warning(f"{file} lacks {keep - self.rows:,} of its rows, which stay missing.")

    def log(self, row: Row) -> None:
        rest = line = (to_json(row) + "\n").encode()
        with writing(self._file):
            try:
                while rest:
                    rest = rest[self._stream.write(rest) :]
            except OSError:
                self._stream.truncate(self._size)  # Half a line would trip its readers.
                raise
        self.rows, self._size = self.rows + 1, self._size + len(line)

    def advance(self, step: int) -> None:
        """Does nothing, since only rows are stored."""

    def sync(self) -> None:
        with writing(self._file):
            os.fsync(self._stream.fileno())

    def close(self) -> None:
        self._stream.close()
