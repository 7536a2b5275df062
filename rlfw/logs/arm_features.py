"""The arms' features in a log of events, where they may differ from one row to the next."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import numpy as np
import orjson
import pyarrow as pa

from rlfw.core.types import Array
from rlfw.logs.arms import ArmIndex, Candidates
from rlfw.logs.batches import OFFERED_FEATURES, OWN_FEATURES
from rlfw.logs.events.features import Features
from rlfw.logs.events.table import commonest, feature_cells
from rlfw.logs.screening import MOST_CODES
from rlfw.tables.encoder import Column
from rlfw.tables.profile import Profile
from rlfw.tables.settings import FeatureSettings
from rlfw.tables.table import Table

_SAMPLE_SIZE = 20_000


def variants(offers: Iterable[tuple[pa.Array, pa.Array]]) -> list[Features]:
    """Returns a sample of the features that the arms had, once for each arm that had them.

    An offer is the columns `available` and `OFFERED_FEATURES` of some rows.
    """
    found: dict[tuple[str, bytes], None] = {}
    for labels, features in offers:
        pairs = zip(labels.flatten().to_pylist(), features.flatten().to_pylist(), strict=True)
        found |= dict.fromkeys(pairs)
        if len(found) >= _SAMPLE_SIZE:
            break
    return [orjson.loads(text) for _, text in list(found)[:_SAMPLE_SIZE]]


def fit_arm_columns(
    sample: Sequence[Features], known: Collection[str], settings: FeatureSettings
) -> dict[str, Column | None]:
    """Infers the encoding of each feature that is not `known` and differs between arms.

    One that cannot be a feature, such as an id, has None.
    """
    counts = Counter(name for features in sample for name in features if name not in known)
    columns, categorical = {}, {name.casefold() for name in settings.categorical}
    for name in sorted(commonest(counts)):
        values = {features.get(name) for features in sample}
        if len(values) > 1:
            words = (
                v is None or (isinstance(v, str) and not re.search("[ |;]", v)) for v in values
            )
            has_codes = len(values) <= MOST_CODES and all(words)
            profile = Profile(name, settings, categorical=has_codes or name in categorical)
            table = Table.of({name: feature_cells(sample, name)}, "The arms", lenient=True)
            for chunk in table.chunks():
                profile.add(chunk)
            column = profile.column(complete=False)
            columns[name] = column and dataclasses.replace(column, optional=True)
    return columns


def latest(record_batches: Iterable[pa.RecordBatch]) -> dict[str, Features]:
    """Returns the last features that some rows gave each arm."""
    texts: dict[str, bytes] = {}
    for records in record_batches:
        columns = (records[name].flatten().to_pylist() for name in ("available", OFFERED_FEATURES))
        texts |= {label: text for label, text in zip(*columns, strict=True) if text != b"{}"}
    return {label: orjson.loads(text) for label, text in texts.items()}


def counted_variants(record_batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Features, int]]:
    """Yields the features of the arms that were taken, each with a number of rows."""
    for records in record_batches:
        for text, rows in Counter(records[OWN_FEATURES].to_pylist()).items():
            yield orjson.loads(text), rows


def of_taken_arms(records: pa.RecordBatch, arm_index: ArmIndex, otherwise: Array) -> Array:
    """Returns `[rows, features]`. A row that gives its arm none has those of `otherwise`."""
    codes, encode = _coded(records[OWN_FEATURES], arm_index)
    return encode(codes, otherwise)


def consistent_runs(
    records: pa.RecordBatch, arm_index: ArmIndex, candidates: Candidates
) -> Iterator[tuple[slice, Array, Array]]:
    """Splits rows wherever an arm's features change, since an agent takes one set for all rows.

    Yields each run's rows, the indices of its arms among the `candidates`, and their features.
    """
    assert candidates.features is not None
    lists, stored = records["available"], candidates.features
    if lists.null_count:
        yield slice(None), np.arange(len(stored)), stored
        return
    codes, encode = _coded(records[OFFERED_FEATURES].flatten(), arm_index)
    pairs = list(zip(candidates.columns_of(lists.flatten()).tolist(), codes.tolist(), strict=True))
    ends = np.cumsum(lists.value_lengths().to_numpy()).tolist()

    def run(rows: slice, held: dict[int, int]) -> tuple[slice, Array, Array]:
        columns, own = np.array(sorted(held.items())).T
        return rows, columns, encode(own, stored[columns])

    start, held = 0, dict[int, int]()
    for row, (first, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if any(held.get(column, code) != code for column, code in pairs[first:end]):
            yield run(slice(start, row), held)
            start, held = row, {}
        held.update(pairs[first:end])
    yield run(slice(start, None), held)


def _coded(texts: pa.Array, arm_index: ArmIndex) -> tuple[Array, Callable[[Array, Array], Array]]:
    """Returns a code for each JSON text, and a function from codes and fallbacks to features."""
    coded = texts.dictionary_encode()
    distinct = [orjson.loads(text) for text in coded.dictionary.to_pylist()]
    compact, given = arm_index.compact(distinct), np.array([*map(bool, distinct)])

    def encode(codes: Array, otherwise: Array) -> Array:
        return np.where(given[codes, None], arm_index.expand(compact[codes]), otherwise)

    return coded.indices.to_numpy(), encode
