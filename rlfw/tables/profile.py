"""Infers a column's kind and scale from one pass over it, in bounded memory."""

import functools
import logging
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rlfw.core.errors import UsageError, listed
from rlfw.core.types import Array
from rlfw.tables.compound import SAMPLE_CELLS, are_joined_codes, compound_column, is_among
from rlfw.tables.encoder import Column
from rlfw.tables.settings import MOST_CATEGORIES, FeatureSettings
from rlfw.tables.source import MISSING, is_number
from rlfw.tables.table import BOOLEANS, Chunk

_MIN_ID_ROWS = 50
_MAX_NUMBERS_AMONG_WORDS = 20
_MOST_LENIENT_CATEGORIES, _STRAY_SHARE = 1_000, 0.03

_log = logging.getLogger(__name__)


class Profile:
    """Collects a column's statistics chunk by chunk, and infers its encoding from them."""

    def __init__(self, name: str, settings: FeatureSettings, *, categorical: bool = False) -> None:
        self._name, self._settings, self._prefix = name, settings, settings.prefix
        self._categorical = categorical
        self._sample: list[str] = []
        self._rows = self._numbers = self._words = 0
        self._mean = self._squares = 0.0
        self._low, self._high, self._whole = math.inf, -math.inf, True
        self._has_codes = self._lenient = False
        self._first_word_error: UsageError | None = None
        self._values: set[str] = set()
        self._distinct_numbers: set[float] = set()
        self._filled = self._distinct = 0
        """Counts of cells and values. They stop, and `_values` is emptied, at too many values."""

    def add(self, chunk: Chunk) -> None:
        """Adds a chunk's cells. Refuses a column of too many categories as soon as that shows."""
        self._rows, self._lenient = self._rows + len(chunk), chunk.table.lenient
        if len(self._sample) < SAMPLE_CELLS and not is_number(chunk.columns[self._name]):
            cells = chunk.cells(self._name)
            filled = cells.filter(pc.not_equal(cells, ""))
            self._sample += filled[: SAMPLE_CELLS - len(self._sample)].to_pylist()
        if self._is_named_compound:
            return
        if self._distinct <= MOST_CATEGORIES:
            self._add_values(chunk)
        if not (self._categorical or self._has_codes or self._words > 1000 + 4 * self._numbers):
            self._add_numbers(chunk)
        if self._distinct > MOST_CATEGORIES and not (
            self._is_numeric or self._is_id or self._compound
        ):
            raise UsageError(
                f"Column {self._name} of {chunk.table.path} has over {MOST_CATEGORIES:,} "
                f"categories, which is the limit. Group its values, or {self._ignore_advice}."
            )

    def _add_values(self, chunk: Chunk) -> None:
        values, codes = chunk.categories(self._name)
        self._values.update(values)
        self._filled += len(chunk) - (int(np.sum(codes == values.index(""))) if "" in values else 0)
        self._distinct = len(self._values) - ("" in self._values)
        if self._distinct > MOST_CATEGORIES:
            self._values = set()

    def _add_numbers(self, chunk: Chunk) -> None:
        if _codes(chunk.columns[self._name]) > (_STRAY_SHARE * len(chunk) if self._lenient else 0):
            self._has_codes = True
            return
        values, words = chunk.try_numbers(self._name)
        if words.any() and not self._words and not self._lenient:
            self._first_word_error = chunk.fault(
                int(words.argmax()),
                self._name,
                "is not a finite number, as most of the column is. Correct or empty the cell, "
                f"or set {self._prefix}categorical=[{typed_name(self._name)}].",
            )
        self._words += int(words.sum())
        if len(values := values[~np.isnan(values)]):
            self._add_moments(values)
            if len(self._distinct_numbers) <= _MAX_NUMBERS_AMONG_WORDS:
                self._distinct_numbers.update(np.unique(values)[:100].tolist())

    def _add_moments(self, values: Array) -> None:
        """Updates the mean and variance pairwise, after Chan, Golub and LeVeque."""
        count, shift = self._numbers + len(values), float(values.mean()) - self._mean
        self._squares += len(values) * (float(values.var()) + shift**2 * self._numbers / count)
        self._mean += shift * len(values) / count
        self._numbers = count
        self._low, self._high = min(self._low, values.min()), max(self._high, values.max())
        self._whole = self._whole and bool(np.all(values == np.floor(values)))

    @property
    def _is_numeric(self) -> bool:
        if self._has_codes or not self._numbers:
            return False
        # Many different numbers among a few words are numbers with a mistake, not categories.
        varied = len(self._distinct_numbers) > _MAX_NUMBERS_AMONG_WORDS
        return not self._words or (varied and self._numbers >= 4 * self._words)

    @property
    def _is_named_compound(self) -> bool:
        settings = self._settings
        return is_among(self._name, settings.lists) or is_among(self._name, settings.text)

    @functools.cached_property
    def _compound(self) -> Column | None:
        if self._categorical and not self._is_named_compound:
            return None
        return compound_column(self._name, self._sample, self._settings)

    @property
    def _is_id(self) -> bool:
        many = self._filled >= _MIN_ID_ROWS and self._distinct >= 0.9 * self._filled
        too_many = self._lenient and self._distinct > _MOST_LENIENT_CATEGORIES
        return (many or too_many) and not self._categorical

    @property
    def _ignore_advice(self) -> str:
        return f"set {self._prefix}ignore=[{typed_name(self._name)}]"

    def column(self, *, complete: bool) -> Column | None:
        """Returns the column's encoding, or None, with a warning, if it cannot be a feature."""
        if self._is_numeric and not (are_joined_codes(self._sample) and self._compound):
            return self._number_column(complete)
        if self._compound:
            return self._compound
        values = self._values - {""}
        words = {value.lower() for value in values.difference(MISSING)}
        if self._is_id or not self._filled:
            why = "nearly every row has its own value, as in an id or a time"
            if self._distinct < 0.9 * self._filled:
                why = f"it has over {_MOST_LENIENT_CATEGORIES:,} values"
            _log.warning(
                f"Column {self._name} is left out: {why if self._filled else 'it is empty'}. "
                f"To silence this, {self._ignore_advice}."
            )
            return None
        if words and words <= BOOLEANS.keys() and not self._categorical:
            has_missing = not self._values.isdisjoint(MISSING)
            return Column(self._name, "boolean", missing=has_missing or not complete)
        if self._first_word_error and not self._has_codes and self._mostly_numbers(values):
            _log.warning(f"{self._first_word_error} As it is, the column is taken as categories.")
        warn_of_lookalikes(self._name, values)
        return Column(
            self._name,
            "category",
            categories=tuple(sorted(values)),
            missing="" in self._values or not complete,
            unseen=not complete,
        )

    def _mostly_numbers(self, values: Collection[str]) -> bool:
        return self._numbers >= 9 * self._words and 2 * len(self._distinct_numbers) > len(values)

    def _number_column(self, complete: bool) -> Column:
        if self._first_word_error:
            raise self._first_word_error
        counts_rows = self._high - self._low < 1.1 * self._numbers
        named_as_id = re.search(r"(^|[\W_])id$", self._name)
        if self._is_id and self._whole and not self._lenient and (counts_rows or named_as_id):
            _log.warning(
                f"Column {self._name} looks like an id. If it is one, {self._ignore_advice}."
            )
        deviation = math.sqrt(self._squares / self._numbers) if self._high > self._low else 0.0
        # The last digits depend on where the chunks end, which differs between formats.
        deviation = float(f"{deviation:.10g}")
        mean = round(self._mean, 9 - math.floor(math.log10(deviation))) if deviation else self._low
        has_missing = self._numbers < self._rows
        return Column(
            self._name, "number", float(mean), deviation, missing=has_missing or not complete
        )


def _codes(cells: pa.Array) -> int:
    """Counts the cells whose digits have a leading zero, or are more than a float64 holds."""
    if is_number(cells):
        is_whole = pa.types.is_integer(cells.type)
        return int(np.sum(cells.drop_null().to_numpy() >= 10**16)) if is_whole else 0
    digits = cells.filter(pc.ascii_is_decimal(cells))
    length = pc.binary_length(digits).to_numpy()
    padded = pc.starts_with(digits, "0").to_numpy(zero_copy_only=False) & (length > 1)
    return int(np.sum(padded | (length > 16)))


def typed_name(name: str) -> str:
    """Quotes a column's name as it must be typed in a shell, within an override."""
    return name if re.fullmatch(r"[\w.-]+", name, re.ASCII) else f"'\"{name}\"'"


def warn_of_lookalikes(name: str, values: Collection[str]) -> None:
    alike = defaultdict(list)
    for value in sorted(values):
        # Single letters in both cases are codes, not typos.
        if len(plain := unicodedata.normalize("NFKC", value).casefold().rstrip(".")) > 1:
            alike[plain].append(f'"{value}"')
    if groups := [" and ".join(group) for group in alike.values() if len(group) > 1]:
        _log.warning(
            f"Column {name} has {listed(groups, 3)}, which count as different values. "
            "If they are the same, spell them alike."
        )
