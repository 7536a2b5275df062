"""Reads a file of rewards that came apart from their decisions, such as clicks."""

import logging
from pathlib import Path

import numpy as np

from rlfw.core.errors import UsageError, listed
from rlfw.core.types import Array
from rlfw.logs.cells import read_ids, read_rewards, read_times
from rlfw.logs.settings import LogFormat
from rlfw.tables.last_line import finished_chunks
from rlfw.tables.table import Table
from rlfw.tables.times import Times

EVENT = np.dtype([("id", "<u8"), ("time", "<i8"), ("value", "<f8"), ("since", "<i8")])
"""`since` is when it began to wait for its decision."""
NEVER = -(2**62)
"""In place of a time that is not known. It is within any window."""

_log = logging.getLogger(__name__)


def read_events(path: Path, form: LogFormat, times: Times, unfinished: list[Path]) -> Array:
    """Adds the file to `unfinished` if its last row is left out."""
    table, own, log = Table(path, form.rewards), form.rewards, form.columns
    if not own.value and (table.has("propensity") or table.has(log.propensity or "propensity")):
        raise UsageError(
            f"{path} has propensities, as a log has, but was given as rewards. Name the logs "
            "before --rewards. If it does hold rewards, name their column: rewards.value=NAME."
        )
    key = table.find(own.id or str(log.id), "rewards.id")
    value = _column(table, own.value, "value", log.reward, "reward")
    time = _column(table, own.time, "time", log.time) if log.time else None
    parts = [np.empty(0, EVENT)]
    for chunk in finished_chunks(table, left_out=unfinished.append):
        parts.append(events := np.empty(len(chunk), EVENT))
        events["id"], events["since"] = read_ids(chunk, key), NEVER
        events["value"] = read_rewards(chunk, value) if value else 1
        events["time"] = read_times(times, chunk, time) if time else NEVER
    table.log_reading(sum(map(len, parts)))

    guesses = [] if value else ["each row is a reward of 1 (rewards.value)"]
    if log.time and not time:
        guesses.append("it counts if it comes while its decision waits (rewards.time)")
    if guesses and (others := [name for name in table.names if name not in (key, value, time)]):
        _log.warning(f"{path}: {', and '.join(guesses)}. Not used: {listed(others)}.")
    return np.concatenate(parts)


def _column(table: Table, given: str | None, key: str, *usual: str) -> str | None:
    if given is not None:
        return table.find(given, f"rewards.{key}")
    return next((table.find(name) for name in usual if table.has(name)), None)
