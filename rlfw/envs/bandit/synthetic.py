"""A synthetic contextual bandit with fixed arms, whose rewards may be nonlinear and may drift."""

import numpy as np

from rlfw.core.extensions import Description
from rlfw.core.seeding import generator
from rlfw.core.state import State
from rlfw.core.types import Array, Observation
from rlfw.envs.bandit.base import DailyBandit, Rounds
from rlfw.envs.bandit.settings import SyntheticBanditSettings


class SyntheticBandit(DailyBandit):
    """A bandit with fixed arms, whose rewards may be nonlinear and may drift.

    Each arm projects the context on a unit vector of its own, giving a standard normal `z`. Its
    expected reward is `z` if linear. If not, it is `(z * z - 1) / sqrt(2)`, which has the same mean
    and variance but no correlation with any linear function of the context.
    """

    def __init__(self, settings: SyntheticBanditSettings, seed: int) -> None:
        super().__init__(
            settings, seed, context_size=settings.context_size, num_arms=settings.num_arms
        )
        self._settings = settings
        self._weights = _arm_weights(settings, generator(seed, "arms"))

    def _generate(self, rows: int) -> Rounds:
        contexts, noise = self._random_rows(rows, self._draw)
        angle = self._settings.drift / 1000 * (self._row + np.arange(rows))[:, None]
        start, sideways = contexts @ self._weights
        z = np.cos(angle) * start + np.sin(angle) * sideways
        expected = z if self._settings.rewards == "linear" else (z * z - 1) / 2**0.5
        rewards = expected + self._settings.noise * noise[:, None]
        return Rounds(Observation(contexts), expected, rewards)

    def _draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        contexts = rng.standard_normal((count, self._settings.context_size), np.float32)
        return contexts, rng.standard_normal(count)

    def describe(self) -> Description:
        settings = self._settings
        return Description(
            protocol=f"a synthetic bandit with {settings.num_arms} arms and {settings.rewards} "
            f"rewards; {settings.describe_day()}",
            preprocessing={"steps": ["Pass the context as it is, as float32."]},
        )

    def get_state(self) -> State:
        return super().get_state() | {"weights": self._weights}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._weights = state["weights"]


def _arm_weights(settings: SyntheticBanditSettings, rng: np.random.Generator) -> Array:
    """Draws `[2, context, arms]`: each arm's unit vector, and the orthogonal one it drifts to."""
    start, sideways = rng.standard_normal((2, settings.context_size, settings.num_arms))
    start /= np.linalg.norm(start, axis=0)
    sideways -= start * np.sum(start * sideways, axis=0)
    # A context of one feature has no second direction: there the weight swings through zero.
    sideways /= np.maximum(np.linalg.norm(sideways, axis=0), 1e-6)
    return np.array([start, sideways])
