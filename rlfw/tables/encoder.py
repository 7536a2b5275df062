"""Turns a table's columns into rows of float32, in a way that is fixed once it is fitted."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from rlfw.core.state import State
from rlfw.core.types import Array
from rlfw.tables.table import Chunk

FURTHEST = 1e6
"""Numbers are clipped at this many standard deviations, so that they stay finite in float32."""
FEWEST_FOR_A_PLACE = 3
"""The rows that a new category needs to take a reserved slot. A rarer one may be a typo."""
_UNSAVED_DEFAULTS = (("limit", FURTHEST), ("optional", False))


@dataclass(frozen=True)
class Column:
    """How one column is encoded.

    Its features are, in order: its value, or its categories and `spare`; `missing`; `unseen`.
    """

    name: str
    kind: Literal["number", "boolean", "category"]
    mean: float = 0.0
    deviation: float = 0.0
    categories: tuple[str, ...] = ()
    missing: bool = False
    """Whether there is a feature that marks a missing cell."""
    unseen: bool = False
    """Whether there is a feature for all the categories that fitting did not meet."""
    spare: int = 0
    """Reserved category slots: features that stay 0 until a later category takes them."""
    limit: float = FURTHEST
    """The standard deviations at which a number is clipped."""
    optional: bool = False
    """Whether a table may lack the column, as one from before it was added does."""

    def gaps(self, rows: int) -> pa.Array:
        """Returns what `read` would for `rows` empty cells."""
        if self.kind == "category":
            return coded([""], np.zeros(rows, np.int32))
        return pa.array(np.full(rows, np.nan, np.float64 if self.kind == "number" else np.float32))

    def read(self, chunk: Chunk) -> pa.Array:
        """Checks and returns the cells: float64 numbers, float32 booleans, or `coded` text."""
        if self.optional and not chunk.table.has(self.name):
            return self.gaps(len(chunk))
        name = chunk.table.find(self.name, "A feature is missing")
        if self.kind == "category":
            return coded(*chunk.categories(name))
        if self.kind == "boolean":
            return pa.array(chunk.booleans(name).astype(np.float32))
        return pa.array(chunk.numbers(name))

    def prepare(self, cells: pa.Array) -> pa.Array:
        """Standardises the numbers that `read` gave, as float32. NaN stays."""
        if self.kind != "number":
            return cells
        values = cells.to_numpy()
        if not self.deviation:
            return pa.array((values * 0.0 + 0.0).astype(np.float32))  # The sum turns -0 into 0.
        scaled = (values - self.mean) / self.deviation
        return pa.array(scaled.clip(-self.limit, self.limit, out=scaled).astype(np.float32))

    @property
    def bucket(self) -> int:
        """The index of `unseen` among the column's features."""
        return len(self.categories) + self.spare + self.missing

    def with_categories(self, counts: Mapping[str, int]) -> Self:
        """Returns a copy in which the commonest new values have taken the reserved slots."""
        known = {"", *self.categories}
        new = [v for v, count in counts.items() if count >= FEWEST_FOR_A_PLACE and v not in known]
        new = sorted(new, key=lambda value: (-counts[value], value))[: self.spare]
        return dataclasses.replace(
            self, categories=(*self.categories, *new), spare=self.spare - len(new)
        )

    @property
    def features(self) -> list[str]:
        own = [f"{self.name}={category}" for category in self.categories]
        own += [f"{self.name} is spare"] * self.spare
        marks = [f"{self.name} is {mark}" for mark in ("missing", "unseen") if getattr(self, mark)]
        return (own if self.kind == "category" else [self.name]) + marks


def coded(values: Sequence[str], rows: Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(rows, pa.array(values, pa.string()))


def decoded(cells: pa.Array) -> pa.Array:
    """Returns `coded` text as plain strings, and any other cells as they are."""
    return cells.cast(pa.string()) if pa.types.is_dictionary(cells.type) else cells


class Encoder:
    """Encodes chunks as features, in three stages: `prepare`, `compact_prepared` and `expand`.

    The compact form takes 4 bytes a cell, and only `expand` makes one-hot features.
    """

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = tuple(columns)
        self.features = [feature for column in columns for feature in column.features]
        """The name of each entry of an encoded row."""
        self.unseen: Counter[str] = Counter()
        """Counts, by column, the cells whose category fitting did not meet."""
        self.codes = {
            column.name: {category: code for code, category in enumerate(column.categories)}
            for column in columns
        }
        widths = np.array([len(column.features) for column in columns], int)
        self.starts = np.cumsum(widths) - widths
        """Where each column's features start."""
        self._is_category = np.array([column.kind == "category" for column in columns], bool)
        self._marks_missing = np.array([column.missing for column in columns], bool)
        self._missing_indices = (
            np.cumsum(widths) - 1 - np.array([one.unseen for one in columns], int)
        )

    def encode(self, chunk: Chunk) -> Array:
        """Returns `[rows, features]`. The table may have other columns too, in any order."""
        return self.expand(self.compact(chunk))

    def compact(self, chunk: Chunk) -> Array:
        """Returns `[rows, columns]`: scaled numbers, booleans, category codes, NaN if missing."""
        return self.compact_prepared(self.prepare(chunk), len(chunk))

    def prepare(self, chunk: Chunk) -> list[pa.Array]:
        """Returns the checked columns as float32 or text, which later categories do not change."""
        return [column.prepare(column.read(chunk)) for column in self.columns]

    def compact_prepared(self, prepared: Sequence[pa.Array], rows: int) -> Array:
        compact = np.empty((len(self.columns), rows), np.float32)
        for values, column, cells in zip(compact, self.columns, prepared, strict=True):
            if column.kind == "category":
                text = cells.dictionary_encode()
                values[:] = self._category_codes(
                    column, text.dictionary.to_pylist(), text.indices.to_numpy()
                )
            else:
                values[:] = cells.to_numpy()
        return np.ascontiguousarray(compact.T)

    def _category_codes(self, column: Column, values: Sequence[str], rows: Array) -> Array:
        known, bucket = self.codes[column.name], column.bucket
        codes: Array = np.array([known.get(v, bucket) if v else np.nan for v in values])[rows]
        if (unseen := codes == bucket).any():
            self.unseen[column.name] += int(unseen.sum())
        return codes if column.unseen else np.where(unseen, np.nan, codes)

    def expand(self, compact: Array) -> Array:
        """Returns `[rows, features]`. A missing number is 0, which is its column's mean."""
        encoded = np.zeros((len(compact), len(self.features)), np.float32)
        missing, plain = np.isnan(compact), ~self._is_category
        encoded[:, self.starts[plain]] = np.where(missing, 0, compact)[:, plain]
        encoded[:, self._missing_indices[self._marks_missing]] = missing[:, self._marks_missing]
        rows, columns = np.nonzero(self._is_category & ~missing)
        encoded[rows, self.starts[columns] + compact[rows, columns].astype(int)] = 1
        return encoded

    def get_state(self) -> State:
        """Returns the columns and the counts of unseen cells, as JSON values."""
        columns = [
            {
                key: value
                for key, value in vars(column).items()
                if (key, value) not in _UNSAVED_DEFAULTS
            }
            | {"categories": list(column.categories)}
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
