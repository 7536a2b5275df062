"""Keeps the newest version of a model loaded, or if that is damaged, the last good one."""

import logging
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlfw.core.errors import StorageError, UsageError, escaped
from rlfw.daily.chooser import Chooser
from rlfw.daily.service.ranker import ModelRanker, UniformRanker
from rlfw.daily.store import Store, registry_for_model

_POLL_SECONDS = 0.25
_RETRY_SECONDS = 5.0
"""A version that failed is tried again, since its files may yet be copied or restored."""

_log = logging.getLogger(__name__)


class NewestModel:
    def __init__(self, folder: Path, typed: Mapping[str, Any]) -> None:
        """Loads the newest good version. Raises if there are versions, and none is good."""
        self._store, self._typed = Store(folder), typed
        self.ranker: ModelRanker | UniformRanker = UniformRanker()
        self.problem: str | None = None
        """Why the newest version is not the one that serves."""
        self._tried, self._retry_at = self._store.signature(), 0.0
        errors: list[StorageError] = []
        for number in reversed(self._store.numbers()):
            try:
                self.ranker = self._load(number)
                break
            except StorageError as error:
                errors.append(error)
        if errors and isinstance(self.ranker, UniformRanker):
            raise errors[0]
        if errors:
            self._report(errors[0])

    def _load(self, number: int | None) -> ModelRanker:
        folder = self._store.folder
        chooser = Chooser.open(folder, number, self._typed, registry_for_model(folder, quiet=True))
        ranker = ModelRanker(chooser)
        ranker.rank({}, {label: {} for label in chooser.live[:2] or ["any"]}, "trial")
        return ranker

    def follow(self, stopped: threading.Event) -> None:
        """Picks up new versions until `stopped`. Requests never wait for one."""
        while not stopped.wait(_POLL_SECONDS):
            self.refresh()

    def refresh(self) -> None:
        try:
            signature = self._store.signature()
            if signature == self._tried and not (self.problem and time.time() > self._retry_at):
                return
            self._tried = signature
            self.ranker, self.problem = self._load(None), None
            _log.info(f"Now serving version {self.ranker.version}.")
        except Exception as error:  # Whatever a version does, the one before goes on serving.
            self._report(error)

    def _report(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, StorageError | UsageError) else repr(error)
        if (problem := escaped(cause)) != self.problem:
            _log.warning(f"{problem} Version {self.ranker.version} goes on serving.")
        self.problem, self._retry_at = problem, time.time() + _RETRY_SECONDS
