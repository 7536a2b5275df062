"""Reads and checks the columns that logs, reward files and arms files share."""

import time

import numpy as np
import pyarrow as pa

from rlfw.core.errors import UsageError
from rlfw.core.types import Array
from rlfw.logs import hashing
from rlfw.logs.settings import MOST_ARMS
from rlfw.tables.encoder import coded
from rlfw.tables.table import BOOLEANS, Chunk
from rlfw.tables.times import Times

DAY = 86_400 * 10**6
"""Times are in microseconds."""
_LARGEST_REWARD = 1e30
_FURTHEST_DAYS_AHEAD = 400


def read_rewards(chunk: Chunk, name: str | None, *, may_wait: bool = False) -> Array:
    """Numbers, or true and false. NaN where one has yet to come."""
    if name is None:
        return np.full(len(chunk), np.nan)
    values, unread = chunk.try_numbers(name)
    if unread.any():
        words, rows = chunk.categories(name)
        truth = np.array([BOOLEANS.get(word.lower(), np.nan) for word in words])[rows]
        values, unread = np.where(unread, truth, values), unread & np.isnan(truth)
    if (bad := unread | (np.abs(values) > _LARGEST_REWARD)).any():
        problem = f"is not a reward, which is a number within ±{_LARGEST_REWARD:g}. Correct it."
        raise chunk.fault(int(bad.argmax()), name, problem)
    if not may_wait and (gaps := np.isnan(values)).any():
        problem = "is no reward. Fill it in, or delete the row."
        if chunk.table.settings.prefix == "columns.":
            problem += " If rewards come later, set rewards.window_hours."
        raise chunk.fault(int(gaps.argmax()), name, problem)
    return values


def read_times(times: Times, chunk: Chunk, name: str) -> Array:
    values = times.read(chunk, name)
    if (ahead := values > time.time() * 1e6 + _FURTHEST_DAYS_AHEAD * DAY).any():
        problem = f"is over {_FURTHEST_DAYS_AHEAD} days ahead, and would set the model's clock."
        raise chunk.fault(int(ahead.argmax()), name, f"{problem} Correct it.")
    return values


def read_ids(chunk: Chunk, name: str) -> Array:
    return hashing.of_column(labels(chunk, name, "an id"))


def labels(chunk: Chunk, name: str, what: str) -> pa.DictionaryArray:
    values, rows = chunk.categories(name)
    if "" in values:
        problem = f"is not {what}, and each row needs one. Fill it in, or delete the row."
        raise chunk.fault(int(np.argmax(rows == values.index(""))), name, problem)
    return coded(values, rows)


def check_arms(count: int, where: str) -> None:
    if count > MOST_ARMS:
        raise UsageError(
            f"{where} has over {MOST_ARMS:,} arms, which is the limit. Check columns.action, "
            "or narrow the candidates down before the bandit."
        )
