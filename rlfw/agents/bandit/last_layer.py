"""How unsure a network is of its scores: a Gaussian posterior over its last layer."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from rlfw.agents.bandit.exploration import Spread
from rlfw.agents.bandit.regression import ByArm, Shared
from rlfw.core.state import State
from rlfw.core.types import Array

# With a shared model, the prior is over what it leaves unexplained of an arm, which is far less.
_RIDGE, _SHARED_RIDGE = 1.0, 120.0
# Under the squared loss the prior is in units of the noise, which falls as the policy settles.
# It is this much wider there, so that a new kind of row is still tried.
_SQUARED_PRIOR = 2.0
# Laplace's approximation overstates the spread of log odds wherever predictions near 0 or 1.
# More finds a rare kind of row sooner, but costs more than that gains on Statlog.
_LOG_ODDS_SPREAD = 0.5


class Predictions(NamedTuple):
    """What the network makes of logged rows."""

    features: Array
    arm_weights: Array
    slot: Array
    error: Array
    chance: Array | None
    """The predicted reward, under a log loss."""


class LastLayer:
    """As in the neural-linear method of Riquelme et al. 2018, but the mean stays the network's.

    Without arm features each arm has a posterior and a noise level of its own. With them, there is
    one over a factor on each term of a pair's score.
    """

    def __init__(self, width: int, slots: int, *, shared: bool) -> None:
        self._shared = shared
        kind, ridge = (Shared, _SHARED_RIDGE) if shared else (ByArm, _RIDGE)
        self._regression = kind(width, slots, ridge, "float32")
        self._errors = np.zeros((slots + 1, 2))
        """The weight of each arm's rows, and that of their squared errors."""
        self._noise = np.ones(slots + 1)

    def update(self, rows: Predictions, weight: Array | float, fade: float, reused: Array) -> None:
        """Fades all earlier rows, forgets those of the slots `reused`, and adds `rows`."""
        weight = np.broadcast_to(weight, len(rows.slot))
        self._update_noise(rows, weight, fade, reused)
        curvature = _SQUARED_PRIOR**2 if rows.chance is None else rows.chance * (1 - rows.chance)
        terms = rows.features * rows.arm_weights if self._shared else rows.features
        self._regression.fade(fade)
        self._regression.forget(reused)
        self._regression.add(terms, rows.slot, np.zeros(len(weight)), weight * curvature)
        self._regression.solve()

    def refit(self, rows: Predictions, weight: Array) -> None:
        """Replaces all earlier rows."""
        self.update(rows, weight, fade=0.0, reused=np.empty(0, int))

    def _update_noise(self, rows: Predictions, weight: Array, fade: float, reused: Array) -> None:
        errors = np.column_stack([weight, weight * rows.error**2])
        self._errors *= fade
        if self._shared:
            self._errors += errors.sum(axis=0)
        else:
            self._errors[reused] = 0
            np.add.at(self._errors, rows.slot, errors)
            self._errors[-1] = 0
        # The prior is worth one row, with the variance of all rewards.
        noise = np.sqrt((1 + self._errors[:, 1]) / (1 + self._errors[:, 0]))
        self._noise[:] = _SQUARED_PRIOR * noise if rows.chance is None else _LOG_ODDS_SPREAD

    def spread(self, features: Array, arm_weights: Array, slots: Array, xp: ModuleType) -> Spread:
        """For each row of `features` and each arm."""
        terms = features[:, None] * arm_weights if self._shared else features
        _, spread = self._regression.predict(terms, slots, xp)
        return Spread(spread.own, spread.shared, xp.take(self._noise, slots))

    def get_state(self) -> State:
        own = {"errors": self._errors.copy(), "noise": self._noise.copy()}
        return self._regression.get_state() | own

    def set_state(self, state: State) -> None:
        self._regression.set_state(state)
        self._errors[:], self._noise[:] = state["errors"], state["noise"]
