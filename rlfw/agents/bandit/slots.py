"""A fixed number of places for arms that come and go without end."""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from rlfw.core.state import State
from rlfw.core.types import Array

_FREE = np.iinfo(np.int64).min


class ArmSlots:
    """An arm gets a slot with its first row, and keeps it until it is the one longest unused.

    The slot numbered `capacity` stands for every arm that has none, and must stay at the prior.
    """

    def __init__(self, capacity: int, *, fixed: bool) -> None:
        """With `fixed`, each arm has the slot of its own number."""
        self.capacity = capacity
        self._ids = np.arange(capacity) if fixed else np.full(capacity, _FREE)
        self._last_row = np.full(capacity, -1)

    def find(
        self, ids: Array, xp: ModuleType = np, search: Callable[..., Array] = np.searchsorted
    ) -> Array:
        order = np.argsort(self._ids)
        place = xp.minimum(search(self._ids[order], ids), self.capacity - 1)
        found = xp.equal(xp.take(self._ids[order], place), ids)
        slots: Array = xp.where(found, xp.take(order, place), np.int64(self.capacity))
        return slots

    def admit(self, action: Array, first_row: int) -> Array:
        """Makes room for the arms of some rows, and returns the slots that have changed hands."""
        ids, from_end = np.unique(action[::-1], return_index=True)
        latest = np.argsort(from_end)[: self.capacity]
        ids, last_row = ids[latest], first_row + len(action) - 1 - from_end[latest]
        slots = self.find(ids)
        new = slots == self.capacity
        idle = np.setdiff1d(np.arange(self.capacity), slots)
        slots[new] = idle[np.argsort(self._last_row[idle], kind="stable")[: new.sum()]]
        self._ids[slots], self._last_row[slots] = ids, last_row
        taken_over: Array = slots[new]
        return taken_over

    def get_state(self) -> State:
        return {"ids": self._ids.copy(), "last_row": self._last_row.copy()}

    def set_state(self, state: State) -> None:
        self._ids[:], self._last_row[:] = state["ids"], state["last_row"]


def widened(state: State, blank: State, slots: int, more_slots: int) -> State:
    """`state`, with each array by slot as long as in `blank`, the state of a new agent."""
    state = dict(state)
    for name, array in blank.items():
        by_slot = name in state and np.ndim(array) and not name.startswith("drift/")
        if by_slot and len(array) - len(old := state[name]) == more_slots - slots:
            array[:slots] = old[:slots]
            if len(old) > slots:  # Its last entry stands for the arms that have no slot.
                array[slots:] = old[slots]
            state[name] = array
    return state
