"""Weight decay that follows the noise, so that one default suits clean labels and rare clicks."""

import math
from dataclasses import dataclass

import numpy as np

from rlfw.core.types import Array

_WEAKEST, _STRONGEST = 0.3, 30.0
_STEP, _LARGEST_SCORE = 0.3, 2.0
_ROWS_PER_STEP = 200


@dataclass
class AdaptiveDecay:
    """Rows that are not yet learned are a free validation set.

    If shrinking what the hidden layer adds would have lowered their loss, the network is fitting
    noise and the decay rises. Otherwise it falls. The step follows the z-score of that slope.
    """

    strength: float = 2.0
    rows: int = 0
    slope: float = 0.0
    slope_squares: float = 0.0

    def observe(self, error: Array, hidden_output: Array) -> None:
        slopes = error * hidden_output
        self.rows += len(slopes)
        self.slope += float(np.sum(slopes))
        self.slope_squares += float(np.sum(slopes**2))
        if self.rows >= _ROWS_PER_STEP and self.slope_squares:
            score = self.slope / math.sqrt(self.slope_squares)
            factor = math.exp(_STEP * np.clip(score, -_LARGEST_SCORE, _LARGEST_SCORE))
            self.strength = float(np.clip(self.strength * factor, _WEAKEST, _STRONGEST))
            self.rows, self.slope, self.slope_squares = 0, 0.0, 0.0
