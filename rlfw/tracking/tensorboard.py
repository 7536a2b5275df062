"""Writes TensorBoard's event files, without TensorFlow."""

import itertools
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from rlfw.core.types import Array
from rlfw.tracking.tracker import Row

_BUCKETS = 30


class TensorBoard:
    """A tracker that writes scalars, and weights' histograms every `histogram_every` steps."""

    def __init__(
        self,
        folder: Path,
        first_step: int,
        weights: Callable[[], Mapping[str, Array]],
        histogram_every: int,
    ) -> None:
        """A `histogram_every` of 0 writes no histograms."""
        self._weights, self._every, self._step = weights, histogram_every, first_step
        folder.mkdir(exist_ok=True)
        # TensorBoard reads the files in the order of their names, and clocks can differ.
        names = (f"events.out.tfevents.{number:05}" for number in itertools.count())
        file = next(folder / name for name in names if not (folder / name).exists())
        self._records = RecordWriter(file.open("xb", buffering=0))
        self._write(first_step, file_version="brain.Event:2")
        # This has TensorBoard hide what an earlier process wrote after the checkpoint.
        self._write(first_step + 1, session_log=SessionLog(status=SessionLog.START))

    def log(self, row: Row) -> None:
        values = [
            Summary.Value(tag=name, simple_value=value)
            for name, value in row.items()
            if name != "step" and value is not None
        ]
        self._write(int(row["step"] or 0), summary=Summary(value=values))

    def advance(self, step: int) -> None:
        if self._every and step // self._every > self._step // self._every:
            values = [
                Summary.Value(tag=f"weights/{name}", histo=_histogram(array))
                for name, array in self._weights().items()
                if array.size and np.isfinite(array).all()
            ]
            self._write(step, summary=Summary(value=values))
        self._step = step

    def close(self) -> None:
        self._records.close()

    def _write(self, step: int, **content: Any) -> None:
        self._records.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())


def _histogram(array: Array) -> HistogramProto:
    values = array.astype(np.float64).ravel()
    low, high = values.min(), values.max()
    counts, edges = np.histogram(values, _BUCKETS if high > low else 1)
    return HistogramProto(
        min=low,
        max=high,
        num=values.size,
        sum=values.sum(),
        sum_squares=np.square(values).sum(),
        bucket_limit=edges[1:],
        bucket=counts,
    )
