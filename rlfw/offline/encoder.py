"""Turns a table's columns into rows of float32, in a way that is fixed once it is fitted."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from rlfw.core.state import State
from rlfw.core.types import Array
from rlfw.offline.table import Chunk

_FURTHEST = 1e6


@dataclass(frozen=True)
class Column:
    """Its features are its value or its categories, then `missing`, then `unseen`."""

    name: str
    kind: Literal["number", "boolean", "category"]
    mean: float = 0.0
    deviation: float = 0.0
    categories: tuple[str, ...] = ()
    missing: bool = False
    """Whether it has a feature that marks a missing cell."""
    unseen: bool = False
    """Whether it has a feature for all the categories that fitting did not meet."""

    @property
    def features(self) -> list[str]:
        own = [f"{self.name}={category}" for category in self.categories]
        marks = [f"{self.name} is {mark}" for mark in ("missing", "unseen") if getattr(self, mark)]
        return (own if self.kind == "category" else [self.name]) + marks


def scaled(values: Array, column: Column) -> Array:
    """Standardised. A constant column gives 0, and NaN stays."""
    if not column.deviation:
        return values * 0.0 + 0.0  # The sum turns -0 into 0.
    # So that a wild value of a later day stays finite in float32.
    return np.clip((values - column.mean) / column.deviation, -_FURTHEST, _FURTHEST)


class Encoder:
    """`encode` is `expand` after `compact`. Between the two, a row takes 4 bytes a column."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = tuple(columns)
        self.features = [feature for column in columns for feature in column.features]
        """The name of each entry of an encoded row."""
        self.unseen: Counter[str] = Counter()
        """By column, the cells so far whose category fitting did not meet."""
        self._codes = {
            column.name: {category: code for code, category in enumerate(column.categories)}
            for column in columns
        }
        widths = np.array([len(column.features) for column in columns], int)
        self._starts = np.cumsum(widths) - widths
        self._is_category = np.array([column.kind == "category" for column in columns], bool)
        self._marks_missing = np.array([column.missing for column in columns], bool)
        self._gaps = np.cumsum(widths) - 1 - [column.unseen for column in columns]

    def encode(self, chunk: Chunk) -> Array:
        """`[rows, features]`. The chunk's table may have other columns too, in any order."""
        return self.expand(self.compact(chunk))

    def compact(self, chunk: Chunk) -> Array:
        """`[rows, columns]`: scaled numbers, booleans and category codes, with NaN for a gap."""
        compact = np.empty((len(self.columns), len(chunk)), np.float32)
        for values, column in zip(compact, self.columns, strict=True):
            name = chunk.table.find(column.name)
            if column.kind == "number":
                values[:] = scaled(chunk.numbers(name), column)
            elif column.kind == "boolean":
                values[:] = chunk.booleans(name)
            else:
                values[:] = self._coded(column, *chunk.categories(name))
        return np.ascontiguousarray(compact.T)

    def _coded(self, column: Column, values: Sequence[str], rows: Array) -> Array:
        known, bucket = self._codes[column.name], len(column.categories) + column.missing
        codes: Array = np.array([known.get(v, bucket) if v else np.nan for v in values])[rows]
        if (unseen := codes == bucket).any():
            self.unseen[column.name] += int(unseen.sum())
        return codes if column.unseen else np.where(unseen, np.nan, codes)

    def expand(self, compact: Array) -> Array:
        """`[rows, features]`. A missing number is 0, which is its column's mean."""
        encoded = np.zeros((len(compact), len(self.features)), np.float32)
        gaps, plain = np.isnan(compact), ~self._is_category
        encoded[:, self._starts[plain]] = np.where(gaps, 0, compact)[:, plain]
        encoded[:, self._gaps[self._marks_missing]] = gaps[:, self._marks_missing]
        rows, columns = np.nonzero(self._is_category & ~gaps)
        encoded[rows, self._starts[columns] + compact[rows, columns].astype(int)] = 1
        return encoded

    def get_state(self) -> State:
        """JSON values alone."""
        columns = [
            dataclasses.asdict(column) | {"categories": list(column.categories)}
            for column in self.columns
        ]
        return {"columns": columns, "unseen": dict(self.unseen)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        encoder = cls(
            [Column(**one | {"categories": tuple(one["categories"])}) for one in state["columns"]]
        )
        encoder.unseen.update(state["unseen"])
        return encoder
