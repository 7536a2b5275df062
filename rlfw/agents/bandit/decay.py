"""The neural bandit's adaptive weight decay."""

import math
from dataclasses import dataclass, field

import numpy as np

from rlfw.core.types import Array

_MIN_DECAY, _MAX_DECAY = 0.3, 30.0
_STEP, _MAX_Z_SCORE = 0.3, 2.0
_ROWS_PER_STEP = 200
_PER_NOISE, _MAX_FLOOR, _NOISE_DISCOUNT = 4.0, 12.0, 0.5
_FEATURES_PER_UNIT = 8


@dataclass
class AdaptiveDecay:
    """Tunes the weight decay, so that one default suits clean labels and rare clicks.

    Rows that are not yet learned are a free validation set. If shrinking what the hidden layer adds
    would have lowered their loss, the network is fitting noise and the decay rises. Otherwise it
    falls. The step follows the z-score of that slope.
    """

    strength: float = 2.0
    rows: int = 0
    slope: float = 0.0
    slope_squares: float = 0.0
    noise_powers: list[float] | None = field(default_factory=lambda: [0.0, 0.0])
    """Discounted sums of the errors' squares and fourth powers. None sets no floor."""

    @property
    def floor(self) -> float:
        """The least decay under the squared loss, from the variance of the noisiest rows.

        The slopes cannot show noise that few rows hold, and the network would memorise those rows.
        """
        squares, fourths = self.noise_powers or (0, 0)
        return min(_MAX_FLOOR, _PER_NOISE * fourths / squares) if squares else 0.0

    def begin(self, contexts: Array) -> None:
        """Sets the initial decay under the squared loss.

        The more features share the signal, the less each weight holds.
        """
        varying = np.count_nonzero(np.ptp(contexts, axis=0))
        self.strength = max(self.strength, min(_MAX_FLOOR, varying / _FEATURES_PER_UNIT))

    def observe_noise(self, error: Array, weight: Array) -> None:
        """Updates the floor from the errors on rows that the network has trained on."""
        if self.noise_powers:
            squares = np.square(error)
            today = np.sum(weight * squares), np.sum(weight * squares**2)
            self.noise_powers = (_NOISE_DISCOUNT * np.array(self.noise_powers) + today).tolist()

    def observe(self, error: Array, hidden_output: Array) -> None:
        """Updates the decay from the errors on rows that are not yet learned."""
        slopes = error * hidden_output
        self.rows += len(slopes)
        self.slope += float(np.sum(slopes))
        self.slope_squares += float(np.sum(slopes**2))
        if self.rows >= _ROWS_PER_STEP and self.slope_squares:
            score = self.slope / math.sqrt(self.slope_squares)
            factor = math.exp(_STEP * np.clip(score, -_MAX_Z_SCORE, _MAX_Z_SCORE))
            self.strength = float(np.clip(self.strength * factor, _MIN_DECAY, _MAX_DECAY))
            self.rows, self.slope, self.slope_squares = 0, 0.0, 0.0
