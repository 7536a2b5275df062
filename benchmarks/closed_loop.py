"""Plays a daily model against simulated readers, through the files that a team would have."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

import rlfw
from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.daily import training
from rlfw.logs.files import LogFiles


class ClosedLoop:
    """A model that starts as the uniform policy, and learns from its own decisions."""

    def __init__(
        self, folder: Path, sample: Mapping[str, Any], arms: int, overrides: Sequence[str]
    ) -> None:
        self.model, self._file = folder / "model", folder / "day.parquet"
        self._composer = Composer(default_registry())
        pyarrow.parquet.write_table(pa.table(sample), self._file)
        labels, overrides = (
            [*map(str, range(arms))],
            [*overrides, "buffer=deque", "wandb.mode=disabled"],
        )
        training.init(self.model, self._file, None, labels, overrides, self._composer)

    def act(self, contexts: Mapping[str, Any], seed: int, **options: Any) -> pa.Table:
        return rlfw.load_model(self.model).act_table(contexts, seed=seed, **options)

    def learn(self, columns: Mapping[str, Any]) -> training.TrainResult:
        pyarrow.parquet.write_table(pa.table(columns), self._file)
        return training.train(self.model, LogFiles([self._file]), [], self._composer)


@contextlib.contextmanager
def closed_loop(sample: Mapping[str, Any], arms: int, *overrides: str) -> Iterator[ClosedLoop]:
    logging.disable(logging.WARNING)
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield ClosedLoop(Path(folder), sample, arms, overrides)
    finally:
        logging.disable(logging.NOTSET)
