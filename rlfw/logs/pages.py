"""Puts the rows of a log of pages back together, a row for each slot from the top down."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from rlfw.logs.batches import TrainingBatch, replaced

LEVEL, PAGE_PROPENSITY = "level", "page_propensity"
_ROWS_AT_ONCE = 100_000


def whole_pages(batch: TrainingBatch) -> Iterator[pa.RecordBatch]:
    """Yields the batch's rows in parts that split no page, with two more columns.

    `LEVEL` counts the rows above in the page. `PAGE_PROPENSITY` is the probability of their arms
    and the row's own, or NaN if the log lacks a slot above. A page is a unit, unless it has one.
    """
    passes = math.ceil(batch.rows / _ROWS_AT_ONCE)
    for remainder in range(passes):
        parts: defaultdict[pa.Schema, list[pa.RecordBatch]] = defaultdict(list)
        for records in batch.record_batches():
            page, key = records["page"].to_numpy(), records["key"].to_numpy()
            own = np.where(page, page, key) % passes == remainder
            if own.any():
                parts[records.schema].append(records.filter(own))
        yield from (_in_order(pa.concat_batches(alike)) for alike in parts.values())


def _in_order(records: pa.RecordBatch) -> pa.RecordBatch:
    records = records.sort_by([("page", "ascending"), ("depth", "ascending")])
    page, depth, unit = (records[name].to_numpy() for name in ("page", "depth", "unit"))
    row = np.arange(len(records))
    follows = (page == np.roll(page, 1)) & (depth == np.roll(depth, 1) + 1) & (page != 0)
    level = row - np.maximum.accumulate(np.where(follows, 0, row))
    propensity = np.where(follows | (depth <= 1), records["propensity"].to_numpy(), np.nan)
    for number in range(1, level.max() + 1):
        rows = np.flatnonzero(level == number)
        propensity[rows] *= propensity[rows - 1]
    records = replaced(records, unit=np.where(unit, unit, page))
    return records.append_column(LEVEL, pa.array(level)).append_column(
        PAGE_PROPENSITY, pa.array(propensity)
    )
