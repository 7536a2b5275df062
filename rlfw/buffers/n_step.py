"""Joins each env's consecutive steps into n-step records."""

from typing import Any

import numpy as np

from rlfw.core.state import State
from rlfw.core.types import Array

_FROM_LAST_STEP = ("next_", "terminated", "truncated")


class NStepWindows:
    """Every step opens a window, which closes after `n_step` steps or when its episode ends."""

    def __init__(self, dtype: np.dtype[Any], n_step: int, discount: float) -> None:
        self._n_step = n_step
        self._discount = discount
        self._dtype = dtype
        self._from_last = [name for name in dtype.names or () if name.startswith(_FROM_LAST_STEP)]
        self.clear()

    def clear(self) -> None:
        # One entry per open window, oldest first.
        self.open = np.empty(0, self._dtype)
        self._rows = np.empty(0, np.int64)
        self._lengths = np.empty(0, np.int64)

    def push(self, steps: Array) -> Array:
        """Takes one record per env, and returns the windows that this closes, oldest first."""
        steps["discount"] = np.where(steps["terminated"], 0.0, self._discount)
        if self._n_step == 1:
            return steps
        latest = steps[self._rows]
        self.open["reward"] += self.open["discount"] * latest["reward"]
        self.open["discount"] *= latest["discount"]
        for name in self._from_last:
            self.open[name] = latest[name]

        windows = np.concatenate([self.open, steps], dtype=self._dtype)
        rows = np.concatenate([self._rows, np.arange(len(steps))])
        lengths = np.concatenate([self._lengths + 1, np.ones(len(steps), np.int64)])
        closed = (lengths == self._n_step) | windows["terminated"] | windows["truncated"]
        self.open, self._rows, self._lengths = windows[~closed], rows[~closed], lengths[~closed]
        finished: Array = windows[closed]
        return finished

    def cut(self) -> Array:
        """Closes and returns all windows, as if each env's latest step had been truncated."""
        windows = self.open
        windows["truncated"] = True
        self.clear()
        return windows

    def get_state(self) -> State:
        return {"open": self.open.copy(), "rows": self._rows, "lengths": self._lengths}

    def set_state(self, state: State) -> None:
        self.open, self._rows, self._lengths = state["open"].copy(), state["rows"], state["lengths"]
