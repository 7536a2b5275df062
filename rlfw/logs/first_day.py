"""Finds the rows from which a new model takes its columns."""

import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlfw.core.errors import UsageError, listed
from rlfw.logs.cells import read_times
from rlfw.logs.decisions import turns
from rlfw.logs.roles import find_roles, open_log
from rlfw.logs.settings import LogFormat
from rlfw.tables.last_line import finished_chunks
from rlfw.tables.table import Table
from rlfw.tables.times import Times

# First days with less than this share of a usual day's rows are a stub, and no sample.
_STUB = 0.1


class _Span(NamedTuple):
    turn: int
    first: int
    last: int
    rows: Counter[int]
    table: Table


def first_logs(logs: Sequence[Path], form: LogFormat, times: Times) -> tuple[list[Table], int]:
    """The files that are learned first, and the last of their days that belongs to the sample.

    A file that overlaps another in time is left out: as a copy, it would make ids look repeated.
    """
    spans = []
    for path in logs:
        table = open_log(path, form.columns)
        name, rows, ends = find_roles(table, form).time, Counter[int](), []
        for chunk in finished_chunks(table):
            if name is None:
                return [table], 0
            values = read_times(times, chunk, name)
            days, counts = np.unique(times.days(values), return_counts=True)
            rows.update(dict(zip(days.tolist(), counts.tolist(), strict=True)))
            ends += [int(values.min()), int(values.max())]
        if rows:
            spans.append(_Span(min(turns(rows).values()), min(ends), max(ends), rows, table))
    if not spans:
        raise UsageError(f"There are no rows in {listed([*map(str, logs)]) or 'the logs'}.")
    spans.sort(key=lambda span: span[:2])
    taken = spans[:1]
    for span in spans:
        if span.turn == taken[0].turn and span.first > taken[-1].last:
            taken.append(span)
    rows, day = sum((span.rows for span in taken), Counter[int]()), taken[0].turn
    while later := sorted(other for other in rows if other > day):
        so_far = rows.total() - sum(rows[other] for other in later)
        if so_far >= _STUB * statistics.median_high(rows[other] for other in later):
            break
        day = later[0]
    return [span.table for span in taken], day
