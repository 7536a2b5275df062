"""Rows of one day that are ready to be learned together."""

import collections
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from rlfw.core.errors import UsageError
from rlfw.core.state import Block
from rlfw.logs.cells import check_arms
from rlfw.logs.features import DaySample
from rlfw.logs.screening import Sample
from rlfw.logs.spool import unpacked
from rlfw.tables.settings import MOST_CATEGORIES


@dataclass
class Lesson:
    day: int
    name: str
    """Of the day."""
    rows: int = 0
    blocks: list[Block] = field(default_factory=list)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Where one ends follows the file's format, so nothing that is learned may depend on it."""
        return map(unpacked, self.blocks)

    def sample(self) -> DaySample:
        sample = Sample[pa.RecordBatch]()
        collections.deque(sample.noting(self.batches()), 0)
        return DaySample(sample.parts)

    @functools.cached_property
    def counts(self) -> dict[str, Counter[str]]:
        """For each column of text or lists of text, how often each value comes."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for batch in self.batches():
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                if pa.types.is_list(column.type):
                    column = column.flatten().dictionary_encode()
                if pa.types.is_dictionary(column.type):
                    times = np.bincount(column.indices.to_numpy())
                    values = column.dictionary.take(np.flatnonzero(times)).to_pylist()
                    counts[name].update(dict(zip(values, times[times > 0].tolist(), strict=True)))
                    self._check(name, len(counts[name]))
        return counts

    def _check(self, name: str, values: int) -> None:
        if name in ("action", "available"):
            check_arms(values, f"Day {self.name}")
        elif values > MOST_CATEGORIES + 1:  # One may be the empty cell.
            raise UsageError(
                f"On day {self.name}, column {name.removeprefix('feature:')} has over "
                f"{MOST_CATEGORIES:,} categories, which is the limit. Group its values."
            )


@dataclass(frozen=True)
class Round:
    """What became ready while the data's clock showed one day."""

    today: int
    lessons: list[Lesson]
