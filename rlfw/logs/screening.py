"""Finds the columns of a log that must not be features: ids, and what follows a decision."""

import collections
import dataclasses
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Generic, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import chdtrc

from rlfw.core.types import Array
from rlfw.logs import hashing
from rlfw.logs.batches import FEATURE_PREFIX, TrainingBatch, cells_of
from rlfw.logs.events.table import EventTable
from rlfw.tables.encoder import CELL_TYPES, Column
from rlfw.tables.profile import typed_name
from rlfw.tables.table import Chunk

ID, A_TIME, UNIT = HARMLESS = "an id", "a time", "the unit, whose rows are not independent"
"""The reasons to leave a column out that point to no mistake."""
OUTCOME = "it is named as an outcome"
PROPENSITY = re.compile(
    r"((action|arm|logg(ing|ed)|selection|policy)[\W_]?)?"
    r"(propensit(y|ies)([\W_]?scores?)?|p[\W_]?score|prob(ability)?)"
)
POSITION = re.compile(r"((display|ad|item|page|list)[\W_])?(position|slot|rank|pos)")
_OUTCOME = re.compile(
    r"((is|has|did|was)_)?(click(ed)?|conver(sion|ted)|purchased?|bought|ordered|opened|bounced|"
    r"revenue|add(ed)?_to_cart|(order|conversion|purchase)_(value|amount)|"
    r"(dwell|watch)(_time|_seconds|_ms)?|time_on_page)"
)
_NAMED_ID = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|guid))$|[a-z]I[dD]$")
_Part = TypeVar("_Part", Chunk, pa.RecordBatch)
MOST_CODES = 50
"""The most values that a column of digits may have, and be taken for categories."""
_FEWEST_FOR_AN_ID, _EVENTS_FOR_AN_ID = 50, 2_000
_SAMPLE_ROWS = 20_000
FEWEST_ROWS = 30
"""The fewest values from which a column is tested and scaled."""
_ORDERED = ("number", "boolean")
_CERTAIN = 0.98
_EVIDENCE = 14.0
"""Minus the logarithm of the probability that chance alone gives a finding."""


_log = logging.getLogger(__name__)


def exclusion_reason(chunk: Chunk, name: str) -> str | None:
    """Says what a column is, if its name or its first cells show that it is not a feature."""
    if not isinstance(chunk.table, EventTable):
        if PROPENSITY.fullmatch(name):
            return "perhaps the propensity"
        counts = pc.utf8_is_decimal(chunk.cells(name)[:100]).true_count
        if POSITION.fullmatch(name) and (counts or name.endswith(("position", "slot"))):
            return "perhaps the position"
    return ID if _is_whole_id(chunk, name) and not has_codes(chunk, name) else None


def can_show_an_id(chunk: Chunk) -> bool:
    """Whether text that differs in nearly every row is left out for good, and not only for now.

    The service's first files may be so short that a city differs in nearly every row too.
    """
    return not isinstance(chunk.table, EventTable) or len(chunk) >= _EVENTS_FOR_AN_ID


def is_named_as_outcome(name: str) -> bool:
    return bool(_OUTCOME.fullmatch(re.sub(r"\W", "_", name)))


def has_codes(chunk: Chunk, name: str) -> bool:
    """Whether a column is named as an id but has few values, as a shop's or a country's id does.

    In a log of events, few numbers that were given as text are codes too.
    """
    cells = chunk.columns[name]
    if isinstance(chunk.table, EventTable) and pa.types.is_string(cells.type):
        values = cells.unique()
        if len(values) <= MOST_CODES and pc.utf8_is_decimal(values).true_count:
            return True
    named = _NAMED_ID.search(chunk.table.written_name(name).strip())
    return bool(named) and len(cells.unique()) <= min(MOST_CODES, len(chunk) / 3)


def _is_whole_id(chunk: Chunk, name: str) -> bool:
    cells = [cell for cell in chunk.cells(name)[:2000].to_pylist() if cell]
    if not cells or not all(re.fullmatch(r"-?\d+(\.0+)?", cell) for cell in cells):
        return False
    if _NAMED_ID.search(chunk.table.written_name(name).strip()):
        return True
    values = np.array(cells, float)
    distinct, steps = len(np.unique(values)), np.diff(values)
    if distinct < _FEWEST_FOR_AN_ID:
        return False
    counts_rows = distinct > 0.9 * len(values) and np.ptp(values) < 1.1 * len(chunk)
    long_codes = values.min() >= 1e8 and len(set(map(len, cells))) == 1
    return bool(counts_rows or long_codes or (steps > 0).all() or (steps < 0).all())


class Reservoir(Generic[_Part]):
    """Samples up to 20,000 rows of a stream, the same ones wherever the stream's parts end."""

    def __init__(self) -> None:
        self._rows, self._bound = 0, 2**64 - 1
        self._parts: list[tuple[Array, _Part]] = []

    def sampling(self, parts: Iterable[_Part]) -> Iterator[_Part]:
        """Passes the parts on, and samples their rows on the way."""
        for part in parts:
            ranks = hashing.combined([np.arange(self._rows, self._rows + len(part))])
            self._rows += len(part)
            self._parts += _below(self._bound, [(ranks, part)])
            if sum(len(ranks) for ranks, _ in self._parts) > 3 * _SAMPLE_ROWS:
                self._thin()
            yield part

    def _thin(self) -> None:
        every = np.concatenate([ranks for ranks, _ in self._parts])
        if len(every) > _SAMPLE_ROWS:
            self._bound = int(np.partition(every, _SAMPLE_ROWS)[_SAMPLE_ROWS])
            self._parts = _below(self._bound, self._parts)

    @property
    def parts(self) -> list[_Part]:
        self._thin()
        return [part for _, part in self._parts]


def _below(bound: int, parts: list[tuple[Array, _Part]]) -> list[tuple[Array, _Part]]:
    kept = [(ranks, part, np.flatnonzero(ranks < bound)) for ranks, part in parts]
    return [(ranks[rows], part.take(rows)) for ranks, part, rows in kept if len(rows)]


class _LeakTests:
    """Tests whether a column leaks the actions or rewards of the same rows."""

    def __init__(self, action: Array, propensity: Array, reward: Array) -> None:
        """`action` has codes from 0. A propensity or a reward that is not known is NaN."""
        self._action, self._weight, self._reward = action, 1 / propensity, reward
        self._rows = np.bincount(action)
        values, counts = np.unique(reward, return_counts=True)
        self._sparse = counts.max() > len(reward) / 2
        rewarded = reward != values[counts.argmax()] if self._sparse else reward > np.median(reward)
        self._rewarded = rewarded & ~np.isnan(reward).any()
        rate = np.bincount(action, self._rewarded) / np.maximum(self._rows, 1)
        self._surprise = -np.log(np.maximum(rate, 1e-9))[action]

    def reason(self, values: Array, *, categories: bool) -> str | None:
        """Says how a column shows that it was filled in after the decision, or returns None."""
        values = np.nan_to_num(values, nan=-np.inf)
        _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
        if len(counts) < 2:
            return None
        for region in self._regions(codes, counts, categories):
            if self._is_certain(region) and not self._arms_differ(region, codes):
                return "it gives the reward away"
        return "it depends on the action" if self._follows_action(codes, counts) else None

    def _regions(self, codes: Array, counts: Array, categories: bool) -> Iterator[Array]:
        """Yields the sets of rows that the column would mark as rewarded, if it were an outcome."""
        rewarded = self._rewarded.sum()
        if counts.max() > len(codes) / 2 and self._sparse:
            yield codes != counts.argmax()
        if categories:
            certain = (counts >= 5) & (np.bincount(codes, self._rewarded) >= _CERTAIN * counts)
            regions = [certain[codes]]
        else:
            # Where many rows are rewarded, a good feature can also be sure of half of them.
            count = rewarded * (0.5 if rewarded < len(codes) / 4 else 0.98)
            low, high = np.quantile(codes, [count / len(codes), 1 - count / len(codes)])
            regions = [codes <= low, codes >= high]
        yield from (one for one in regions if one.sum() >= rewarded / 2)

    def _is_certain(self, region: Array) -> bool:
        """Whether the rows are rewarded whatever the action, which no real feature ensures."""
        # One that marks every rewarded row may mark as many others, as a basket does.
        complete = self._sparse and self._rewarded[~region].sum() <= 0.01 * self._rewarded.sum()
        least = 0.6 if complete and region.mean() < 0.25 else _CERTAIN
        if not region.any() or self._rewarded[region].mean() < least:
            return False
        explored = region & (self._action != np.bincount(self._action[region]).argmax())
        by_any_arm = not explored.any() or self._rewarded[explored].mean() > 0.9 * least
        return bool(by_any_arm and self._surprise[region & self._rewarded].sum() > _EVIDENCE)

    def _arms_differ(self, region: Array, codes: Array) -> bool:
        """Whether some arm does better among rows with like values, which an outcome rules out."""
        rows = np.flatnonzero(region)[np.argsort(codes[region], kind="stable")]
        steps, action = np.sign(np.diff(self._reward[rows])), self._action[rows]
        arms = len(self._rows)
        wins = np.bincount(action[1:], steps, arms) - np.bincount(action[:-1], steps, arms)
        games = np.bincount(action[1:], steps**2, arms) + np.bincount(action[:-1], steps**2, arms)
        return bool((wins**2 > _EVIDENCE * np.maximum(games, 1)).any())

    def _follows_action(self, codes: Array, counts: Array) -> bool:
        """Whether the column differs between arms, once rows are weighted by inverse propensity.

        What is known before the draw is then alike for all arms. That holds if every row could have
        had every arm, which shows as weights whose mean is the number of arms.
        """
        arms, weight, rows = np.count_nonzero(self._rows), self._weight, len(codes)
        if arms < 2 or rows < 20 * arms or not 0.8 * arms < weight.mean() < 1.25 * arms:
            return False
        pairs = len(np.unique(self._action * len(counts) + codes))
        if pairs == arms and np.median(weight) > 1.5:
            return True
        # Propensities that do not fit the arms' shares would make real features look so too.
        totals, spread = (np.bincount(self._action, weight**power) for power in (1, 2))
        if weight.max() > 3 * arms or ((totals - rows) ** 2 > 16 * spread)[totals > 0].any():
            return False
        splits = (codes > np.quantile(codes, share) for share in (0.05, 0.5, 0.85, 0.95))
        return any(map(self._is_unbalanced, (*splits, codes == codes.max())))

    def _is_unbalanced(self, marked: Array) -> bool:
        share = np.average(marked, weights=self._weight)
        excess = np.bincount(self._action, self._weight * (marked - share))
        variance = share * (1 - share) * np.bincount(self._action, self._weight**2)
        sound = self._rows * min(share, 1 - share) >= 10
        statistic = np.sum(excess[sound] ** 2 / variance[sound])
        return bool(sound.any() and chdtrc(sound.sum(), statistic) < np.exp(-_EVIDENCE))


class DaySample:
    """A sample of a day's rows, from which features are scaled and tested for leaks."""

    def __init__(self, record_batches: Sequence[pa.RecordBatch]) -> None:
        # Below the top of a page, the arms on offer depend on the features.
        tops = [one.filter(one["depth"].to_numpy() <= 1) for one in record_batches]
        self.record_batches = record_batches = [one for one in tops if len(one)] or record_batches
        action, propensity, reward = (
            _as_numbers([records[name] for records in record_batches])
            for name in ("action", "propensity", "reward")
        )
        self._outcomes = _LeakTests(action.astype(int), propensity, reward)

    @classmethod
    def of(cls, batch: TrainingBatch) -> Self:
        sample = Reservoir[pa.RecordBatch]()
        collections.deque(sample.sampling(batch.record_batches()), 0)
        return cls(sample.parts)

    def values(self, column: Column) -> Array:
        """Returns a column's numbers or category codes, with NaN for a missing number."""
        return _as_numbers([cells_of(records, column) for records in self.record_batches])

    def leak(self, column: Column) -> str | None:
        return self._outcomes.reason(self.values(column), categories=column.kind not in _ORDERED)

    def new_columns(self, known: Collection[str], *, sparse: bool) -> list[Column]:
        """Returns the columns outside `known` that vary enough to be tested and scaled.

        If `sparse`, it counts as varying that only some rows have a value.
        """
        kinds = {cell_type: kind for kind, cell_type in CELL_TYPES.items()}
        found = {
            name: Column(name, kinds.get(field.type, "category"), optional=True)
            for records in self.record_batches
            for field in records.schema
            if (name := field.name.removeprefix(FEATURE_PREFIX)) != field.name and name not in known
        }
        columns = []
        for _, column in sorted(found.items()):
            present = _present(values := self.values(column))
            marks_gaps = sparse and len(present) < len(values)
            if len(present) >= FEWEST_ROWS and (marks_gaps or np.ptp(present)):
                if column.kind == "number" and not np.ptp(present):
                    mean = float(present[0])
                    column = dataclasses.replace(column, mean=mean, deviation=max(1.0, abs(mean)))
                unseen = column.has_categories
                columns.append(dataclasses.replace(column, missing=marks_gaps, unseen=unseen))
        return columns


def _as_numbers(parts: Sequence[pa.Array]) -> Array:
    if pa.types.is_list(parts[0].type):
        return np.unique(np.concatenate([*map(hashing.of_column, parts)]), return_inverse=True)[1]
    if not pa.types.is_dictionary(parts[0].type):
        return np.concatenate([part.to_numpy() for part in parts])
    codes: Array = (
        pa.concat_arrays([part.cast(pa.string()) for part in parts])
        .dictionary_encode()
        .indices.to_numpy()
    )
    return codes


def _present(values: Array) -> Array:
    present: Array = values[~np.isnan(values)]
    return present


def warn_left_out(name: str, reason: str) -> None:
    _log.warning(
        f"Column {name} is left out: {reason}. If it is a feature that is known before each "
        f"decision, make the model with columns.features=[{typed_name(name)},...]."
    )
