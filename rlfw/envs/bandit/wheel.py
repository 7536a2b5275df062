"""The wheel bandit of Riquelme, Tucker and Snoek 2018, in which only exploring finds the prize."""

import numpy as np

from rlfw.core.extensions import Description
from rlfw.core.types import Array, Observation
from rlfw.envs.bandit.base import DailyBandit, Rounds
from rlfw.envs.bandit.settings import WheelSettings

_SAFE, _PLAIN, _PRIZE = 1.2, 1.0, 50.0
_NOISE = 0.01


class Wheel(DailyBandit):
    """The wheel bandit of Riquelme, Tucker and Snoek 2018, in which only exploring finds a prize.

    Arm 0 is a little better than the other four, each of which has a prize in its quadrant.
    """

    def __init__(self, settings: WheelSettings, seed: int) -> None:
        super().__init__(settings, seed, context_size=2, num_arms=5)
        self._settings = settings

    def _generate(self, rows: int) -> Rounds:
        contexts, noise = self._random_rows(rows, self._draw)
        expected = np.tile([_SAFE, *[_PLAIN] * 4], (rows, 1))
        quadrant = 1 + 2 * (contexts[:, 0] <= 0) + (contexts[:, 1] <= 0)
        outside = np.linalg.norm(contexts, axis=1) > self._settings.delta
        expected[outside, quadrant[outside]] = _PRIZE
        return Rounds(Observation(contexts), expected, expected + _NOISE * noise[:, None])

    def _draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        """Draws points that are uniform in the unit disc, and the rewards' noise."""
        radius, angle = np.sqrt(rng.random(count)), rng.uniform(0, 2 * np.pi, count)
        points = np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])
        return points.astype(np.float32), rng.standard_normal(count)

    def describe(self) -> Description:
        settings = self._settings
        return Description(
            protocol=f"the wheel bandit with delta {settings.delta}; {settings.describe_day()}",
            preprocessing={"steps": ["Pass the point's two coordinates as they are, as float32."]},
        )
