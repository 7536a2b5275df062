"""Puts the rows of a log of pages back together, a row for each slot from the top down."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rlfw.logs.batches import TrainingBatch, replaced
from rlfw.logs.settings import SLOT_PROPENSITY

LEVEL = "level"
_ROWS_AT_ONCE = 100_000


def whole_pages(batch: TrainingBatch) -> Iterator[pa.RecordBatch]:
    """Yields the batch's rows in parts that split no page. A page is a unit, unless it has one.

    The new column `LEVEL` counts the rows above in the page. `SLOT_PROPENSITY` is filled in, but
    is NaN where the log lacks a slot above.
    """
    arms = len(batch.counts["action"])
    passes = math.ceil(batch.rows / _ROWS_AT_ONCE)
    for remainder in range(passes):
        parts: defaultdict[pa.Schema, list[pa.RecordBatch]] = defaultdict(list)
        for records in batch.record_batches():
            page, key = records["page"].to_numpy(), records["key"].to_numpy()
            own = np.where(page, page, key) % passes == remainder
            if own.any():
                parts[records.schema].append(records.filter(own))
        yield from (_in_order(pa.concat_batches(alike), arms) for alike in parts.values())


def _in_order(records: pa.RecordBatch, arms: int) -> pa.RecordBatch:
    records = records.sort_by([("page", "ascending"), ("depth", "ascending")])
    page, depth, unit = (records[name].to_numpy() for name in ("page", "depth", "unit"))
    row = np.arange(len(records))
    follows = (page == np.roll(page, 1)) & (depth == np.roll(depth, 1) + 1) & (page != 0)
    level = row - np.maximum.accumulate(np.where(follows, 0, row))
    whole = depth[row - level] <= 1
    # Without the logged figure, all ways to fill the slots above count as one.
    derived, logged = (records[name].to_numpy().copy() for name in ("propensity", SLOT_PROPENSITY))
    offered = records["available"].value_lengths().fill_null(arms).to_numpy()[row - level]
    for number in range(1, level.max() + 1):
        rows = np.flatnonzero(level == number)
        derived[rows] *= derived[rows - 1] * np.maximum(1, offered[rows] - number)
    propensity = np.where(whole, np.where(np.isnan(logged), derived, logged), np.nan)
    records = replaced(records, unit=np.where(unit, unit, page), **{SLOT_PROPENSITY: propensity})
    return records.append_column(LEVEL, pa.array(level))
