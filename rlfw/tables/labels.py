"""Reads a column of class labels, and warns of features that give it away."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rlfw.core.errors import UsageError, listed
from rlfw.core.types import Array
from rlfw.tables.encoder import Encoder
from rlfw.tables.profile import typed_name, warn_of_lookalikes
from rlfw.tables.settings import MAX_LABELS
from rlfw.tables.source import MISSING
from rlfw.tables.table import BOOLEANS, Chunk

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_SAMPLE_ROWS = 20_000

_log = logging.getLogger(__name__)


class Labels:
    """Collects a column's labels from the chunks that pass through `noting`."""

    def __init__(self, name: str, key: str) -> None:
        """Takes the column's name, and the key of the setting that gave it."""
        self._name, self._key = name, key
        self._codes: dict[str, int] = {}
        self._rows: list[Array] = []
        self._missing_error: UsageError | None = None

    def noting(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            values, rows = chunk.categories(self._name)
            if "" in values:
                raise self._no_label_error(chunk, rows == values.index(""))
            if not self._missing_error and (missing := np.isin(values, MISSING)).any():
                self._missing_error = self._no_label_error(chunk, missing[rows])
            codes = [self._codes.setdefault(value, len(self._codes)) for value in values]
            if len(self._codes) > MAX_LABELS:
                raise self._no_classes_error(f"over {MAX_LABELS:,} values, which is the limit")
            self._rows.append(np.array(codes, np.int32)[rows])
            yield chunk

    def classes(self) -> tuple[list[str], Array]:
        """Returns the sorted labels, and each row's index among them."""
        values = list(self._codes)
        known = [value for value in values if value not in MISSING]
        numeric = all(map(_NUMBER.fullmatch, known))
        boolean = all(value.lower() in BOOLEANS for value in known)
        if self._missing_error and (numeric or boolean) and len(known) > 1:
            raise self._missing_error
        if boolean and not self._missing_error:
            values = [value.lower() for value in values]
        by_size = numeric and not self._missing_error
        names = sorted(set(values), key=lambda name: (float(name) if by_size else 0, name))
        rows: Array = np.array([names.index(value) for value in values], np.int32)
        rows = rows[np.concatenate(self._rows)]
        if len(names) < 2:
            raise self._no_classes_error(
                f"the one value {names[0]}, which leaves nothing to choose"
            )
        if len(names) > max(20, len(rows) / 2):
            raise self._no_classes_error(f"{len(names):,} values in {len(rows):,} rows")
        self._report(names, rows)
        return names, rows

    def _report(self, names: Sequence[str], rows: Array) -> None:
        _log.info(f"{len(names):,} arms, from column {self._name}: {listed(names, 12)}.")
        warn_of_lookalikes(self._name, names)
        counts = dict(zip(names, np.bincount(rows), strict=True))
        if suspect := [f'"{name}"' for name in names if name in MISSING or counts[name] == 1]:
            _log.warning(
                f"Column {self._name} has labels that occur once or may stand for a missing value: "
                f"{listed(suspect)}. Each is an arm. Delete any rows that are not data."
            )

    def _no_label_error(self, chunk: Chunk, rows: Array) -> UsageError:
        problem = "is no label, and each row needs one. Fill it in, or delete the row."
        return chunk.fault(int(rows.argmax()), self._name, problem)

    def _no_classes_error(self, found: str) -> UsageError:
        return UsageError(
            f"{self._key}: column {self._name} has {found}. Name a column of classes."
        )


def warn_of_leaks(encoder: Encoder, compact: Array, target: Array, prefix: str) -> None:
    """Warns of each column of `compact` that alone decides `target`, a class or a 0/1 reward.

    With the rows sorted by such a column, the target hardly ever changes from a row to the next.
    """
    # Shuffled, or the ties of any column would look telling in a file that is sorted by target.
    sample = np.random.default_rng(0).permutation(len(target))[:_SAMPLE_ROWS]
    target = target[sample]
    shares = np.unique(target, return_counts=True)[1] / len(target)
    by_chance = len(target) * (1 - np.sum(shares**2))
    if by_chance < 5 * len(shares):
        return
    for column, values in zip(encoder.columns, compact.T, strict=False):
        changes = np.count_nonzero(np.diff(target[np.argsort(values[sample], kind="stable")]))
        if changes < len(shares) + 0.02 * by_chance:
            _log.warning(
                f"Column {column.name} alone gives the answer away. Unless it is known before "
                f"each decision, set {prefix}ignore=[{typed_name(column.name)}]."
            )
