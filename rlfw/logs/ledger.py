"""Remembers the ids of the rows that were taken in, by day."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from rlfw.core.state import Block, State, section
from rlfw.core.types import Array
from rlfw.logs.spool import Spool


class _Day(NamedTuple):
    keys: Block
    """In order."""
    checks: Block
    """A hash of each one's content, which is read only for keys that come again."""


class Ledger:
    def __init__(self, state: State | None = None) -> None:
        keys, checks = (section(name, state or {}) for name in _Day._fields)
        self.days = {int(day): _Day(keys[day], checks[day]) for day in keys}

    def hits(self, keys: Array) -> Iterator[tuple[int, Array, Array]]:
        """For each day that has any of `keys`: their indices, and their places in that day."""
        if not (len(keys) and self.days):
            return
        order = np.argsort(keys)  # The search is many times quicker for keys in order.
        wanted = keys[order]

        def search(day: int) -> tuple[int, Array, Array]:
            known = self.days[day].keys.load()
            place = np.searchsorted(known[:-1], wanted)
            found = np.flatnonzero(known[place] == wanted)
            return day, order[found], place[found]

        with ThreadPoolExecutor(2) as threads:
            yield from (one for one in threads.map(search, list(self.days)) if len(one[1]))

    def holds(self, keys: Array) -> Array:
        found = np.zeros(len(keys), bool)
        for _, rows, _ in self.hits(keys):
            found[rows] = True
        return found

    def add(self, day: int, keys: Array, checks: Array, spool: Spool) -> None:
        if len(keys):
            entries = [keys, checks]
            if day in self.days:
                entries = [
                    np.append(old.load(), new)
                    for old, new in zip(self.days[day], entries, strict=True)
                ]
            order = np.argsort(entries[0])
            self.days[day] = _Day(*(spool.put(one[order]) for one in entries))

    def remove(self, day: int, keys: Array, spool: Spool) -> None:
        known, checks = (block.load() for block in self.days.pop(day))
        kept = ~np.isin(known, keys)
        self.add(day, known[kept], checks[kept], spool)

    def get_state(self) -> State:
        days = self.days.items()
        return {
            f"{name}/{day}": block for day, one in days for name, block in one._asdict().items()
        }
