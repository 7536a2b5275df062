"""Writes `metrics.jsonl`."""

from pathlib import Path

from rlfw.storage.run_folder import to_json
from rlfw.tracking.tracker import Row


class JsonLines:
    """Each row reaches the file at once, so that a running job can be read."""

    def __init__(self, file: Path) -> None:
        self._stream = file.open("a", encoding="utf-8", buffering=1)

    def log(self, row: Row) -> None:
        self._stream.write(to_json(row) + "\n")

    def advance(self, step: int) -> None:
        """Only rows are stored."""

    def close(self) -> None:
        self._stream.close()
