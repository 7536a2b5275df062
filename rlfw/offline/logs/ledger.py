"""Remembers the fingerprints of the rows that were taken in, by day."""

from collections.abc import Collection

import numpy as np

from rlfw.core.state import Block, State
from rlfw.core.types import Array
from rlfw.offline.logs.spool import Spool


class Ledger:
    """A day is one array `[2, rows]`: its keys in order, and a check value for each."""

    def __init__(self, state: State | None = None) -> None:
        self.days: dict[int, Block] = {int(day): block for day, block in (state or {}).items()}

    def find(self, keys: Array, days: Collection[int] | None = None) -> tuple[Array, Array]:
        """Which keys are there, on any of `days` or at all, and their check values."""
        found, checks = np.zeros(len(keys), bool), np.zeros(len(keys), np.uint64)
        blocks = [block for day, block in self.days.items() if days is None or day in days]
        if blocks and len(keys):
            order = np.argsort(keys)  # The search is many times quicker for keys in order.
            wanted = keys[order]
            for block in blocks:
                known, values = block.load()
                place = np.searchsorted(known[:-1], wanted)
                hits = np.flatnonzero(known[place] == wanted)
                found[order[hits]], checks[order[hits]] = True, values[place[hits]]
        return found, checks

    def add(self, day: int, keys: Array, checks: Array, spool: Spool) -> None:
        if len(keys):
            entries = np.stack([keys, checks])
            if day in self.days:
                entries = np.concatenate([self.days[day].load(), entries], axis=1)
            order = np.argsort(entries[0])
            for row in entries:
                row[:] = row[order]
            self.days[day] = spool.put(entries)

    def remove(self, day: int, keys: Array, spool: Spool) -> None:
        entries = self.days.pop(day).load()
        kept = entries[:, ~np.isin(entries[0], keys)]
        self.add(day, kept[0], kept[1], spool)

    def get_state(self) -> State:
        return {str(day): block for day, block in self.days.items()}
