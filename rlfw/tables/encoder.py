"""Turns a table's columns into rows of float32, in a way that is fixed once it is fitted."""

import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.state import State
from rlfw.core.types import Array
from rlfw.tables.lists import read_lists
from rlfw.tables.table import Chunk
from rlfw.tables.words import hashed_words, word_features

FURTHEST = 1e6
"""Numbers are clipped at this many standard deviations, so that they stay finite in float32."""
FEWEST_FOR_A_PLACE = 3
"""The rows that a new category needs to take a reserved slot. A rarer one may be a typo."""
_UNSAVED_DEFAULTS = (("limit", FURTHEST), ("optional", False), ("separator", ""), ("buckets", 0))

Kind = Literal["number", "boolean", "category", "list", "text"]
CELL_TYPES: dict[Kind, pa.DataType] = {
    "number": pa.float64(),
    "boolean": pa.float32(),
    "category": pa.dictionary(pa.int32(), pa.string()),
    "list": pa.list_(pa.string()),
    "text": pa.list_(pa.uint32()),
}
"""The type of the cells that `Column.read` gives."""


@dataclass(frozen=True)
class Column:
    """How one column is encoded.

    Its features are, in order: its value, or its categories and `spare`; `missing`; `unseen`.
    The items of a column of lists are its categories. Text has `buckets` features of hashed words.
    """

    name: str
    kind: Kind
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
    separator: str = ""
    """What joins the items of a list without brackets. If empty, each table shows it."""
    buckets: int = 0

    @property
    def has_categories(self) -> bool:
        return self.kind in ("category", "list")

    @property
    def is_compound(self) -> bool:
        """Whether a cell holds several values."""
        return self.kind in ("list", "text")

    def gaps(self, rows: int) -> pa.Array:
        """Returns what `read` would for `rows` empty cells."""
        if self.kind == "category":
            return coded([""], np.zeros(rows, np.int32))
        if self.is_compound:
            return pa.nulls(rows, CELL_TYPES[self.kind])
        return pa.array(np.full(rows, np.nan, np.float64 if self.kind == "number" else np.float32))

    def read(self, chunk: Chunk) -> pa.Array:
        """Checks and returns the cells, in `CELL_TYPES`. A list's items are in lower case."""
        if self.optional and not chunk.table.has(self.name):
            return self.gaps(len(chunk))
        name = chunk.table.find(self.name, "A feature is missing")
        if self.kind == "category":
            return coded(*chunk.categories(name))
        if self.kind == "text":
            return hashed_words(chunk.cells(name))
        if self.kind == "list":
            lists = read_lists(chunk, name, self.separator or None)
            return pa.ListArray.from_arrays(lists.offsets, pc.utf8_lower(lists.values))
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
        if self.kind == "text":
            return [f"{self.name} has words {number}" for number in range(self.buckets)]
        own = [f"{self.name}={category}" for category in self.categories]
        own += [f"{self.name} is spare"] * self.spare
        marks = [f"{self.name} is {mark}" for mark in ("missing", "unseen") if getattr(self, mark)]
        return (own if self.has_categories else [self.name]) + marks


def coded(values: Sequence[str], rows: Array) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(rows, pa.array(values, pa.string()))


def decoded(cells: pa.Array) -> pa.Array:
    """Returns `coded` text as plain strings, and any other cells as they are."""
    return cells.cast(pa.string()) if pa.types.is_dictionary(cells.type) else cells


class Encoder:
    """Encodes chunks as features, in three stages: `prepare`, `compact_prepared` and `expand`.

    The compact form takes 4 bytes a cell, and only `expand` makes one-hot features. The features of
    lists and text follow the cells, whole.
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
        is_compound = np.array([column.is_compound for column in columns], bool)
        self._is_plain = ~self._is_category & ~is_compound
        self._compound_features = np.flatnonzero(np.repeat(is_compound, widths))
        self.compact_width = len(columns) + len(self._compound_features)
        self._marks_missing = np.array([column.missing for column in columns], bool)
        self._missing_indices = (
            np.cumsum(widths) - 1 - np.array([one.unseen for one in columns], int)
        )

    def encode(self, chunk: Chunk) -> Array:
        """Returns `[rows, features]`. The table may have other columns too, in any order."""
        return self.expand(self.compact(chunk))

    def compact(self, chunk: Chunk) -> Array:
        """Returns `[rows, compact_width]`: scaled numbers, booleans, codes, NaN if missing."""
        return self.compact_prepared(self.prepare(chunk), len(chunk))

    def prepare(self, chunk: Chunk) -> list[pa.Array]:
        """Returns the checked columns as float32 or text, which later categories do not change."""
        return [column.prepare(column.read(chunk)) for column in self.columns]

    def compact_prepared(self, prepared: Sequence[pa.Array], rows: int) -> Array:
        compact, compound = np.zeros((len(self.columns), rows), np.float32), []
        for values, column, cells in zip(compact, self.columns, prepared, strict=True):
            if column.kind == "category":
                text = cells.dictionary_encode()
                values[:] = self._category_codes(
                    column, text.dictionary.to_pylist(), text.indices.to_numpy()
                )
            elif column.kind == "list":
                compound.append(self._item_features(column, cells))
            elif column.kind == "text":
                compound.append(word_features(cells, column.buckets))
            else:
                values[:] = cells.to_numpy()
        return np.ascontiguousarray(np.hstack([compact.T, *compound]) if compound else compact.T)

    def _item_features(self, column: Column, lists: pa.Array) -> Array:
        items = lists.flatten().dictionary_encode()
        codes = self._category_codes(column, items.dictionary.to_pylist(), items.indices.to_numpy())
        features = np.zeros((len(lists), column.bucket + 1), np.float32)
        features[pc.list_parent_indices(lists).to_numpy(), codes.astype(int)] = 1
        return features

    def _category_codes(self, column: Column, values: Sequence[str], rows: Array) -> Array:
        known, bucket = self.codes[column.name], column.bucket
        codes: Array = np.array([known.get(v, bucket) if v else np.nan for v in values])[rows]
        if (unseen := codes == bucket).any():
            self.unseen[column.name] += int(unseen.sum())
        return codes if column.unseen else np.where(unseen, np.nan, codes)

    def expand(self, compact: Array) -> Array:
        """Returns `[rows, features]`. A missing number is 0, which is its column's mean."""
        encoded = np.zeros((len(compact), len(self.features)), np.float32)
        if self.compact_width > len(self.columns):
            compact, encoded[:, self._compound_features] = np.hsplit(compact, [len(self.columns)])
        missing, plain = np.isnan(compact), self._is_plain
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
