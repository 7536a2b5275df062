"""Gathers the numbers that an env puts in `info` over an episode."""

import math
from collections.abc import Mapping

import numpy as np

from rlfw.core.types import Episode

MOST_NAMES = 32
"""An env may put an id in its keys, and each name becomes a metric."""

_FLAGS, _NUMBERS = (bool, np.bool_), (float, int, np.floating, np.integer)


class InfoNumbers:
    def __init__(self) -> None:
        self._last: dict[str, float] = {}
        self._sums: dict[str, float] = {}

    def add(self, info: object) -> None:
        """Takes one step's `info`. It skips arrays, text, nested mappings and NaN."""
        for name, value in info.items() if isinstance(info, Mapping) else ():
            if isinstance(value, np.ndarray) and not value.ndim:
                value = value.item()
            if not (isinstance(value, _FLAGS + _NUMBERS) and math.isfinite(value)):
                continue
            if (name := str(name)) in self._last or len(self._last) < MOST_NAMES:
                self._last[name] = bool(value) if isinstance(value, _FLAGS) else float(value)
                self._sums[name] = self._sums.get(name, 0.0) + float(value)

    def episode(self, score: float, length: int) -> Episode:
        return Episode(score, length, dict(self._last), dict(self._sums))
