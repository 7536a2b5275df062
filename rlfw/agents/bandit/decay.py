"""Weight decay that follows the noise, so that one default suits clean labels and rare clicks."""

import math
from dataclasses import dataclass, field

import numpy as np

from rlfw.core.types import Array

_WEAKEST, _STRONGEST = 0.3, 30.0
_STEP, _LARGEST_SCORE = 0.3, 2.0
_ROWS_PER_STEP = 200
_PER_NOISE, _HIGHEST_FLOOR, _NOISE_DISCOUNT = 4.0, 12.0, 0.5
_FEATURES_PER_UNIT = 8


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
    noise_powers: list[float] | None = field(default_factory=lambda: [0.0, 0.0])
    """Discounted sums of the errors' squares and fourth powers. None sets no floor."""

    @property
    def floor(self) -> float:
        """For the squared loss, by the variance of the rows that hold the noise.

        The slopes cannot show it where few rows do, and the network would learn those by heart.
        """
        squares, fourths = self.noise_powers or (0, 0)
        return min(_HIGHEST_FLOOR, _PER_NOISE * fourths / squares) if squares else 0.0

    def begin(self, contexts: Array) -> None:
        """For the squared loss. The more features share the signal, the less each weight holds."""
        varying = np.count_nonzero(np.ptp(contexts, axis=0))
        self.strength = max(self.strength, min(_HIGHEST_FLOOR, varying / _FEATURES_PER_UNIT))

    def observe_noise(self, error: Array, weight: Array) -> None:
        """Takes the errors on rows that it has trained on."""
        if self.noise_powers:
            squares = np.square(error)
            today = np.sum(weight * squares), np.sum(weight * squares**2)
            self.noise_powers = (_NOISE_DISCOUNT * np.array(self.noise_powers) + today).tolist()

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
