"""The base class of the bandit agents that adapt to drift, outliers, new arms and new features."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np

from rlfw.agents.bandit.base import BanditAgent, Rows, ScoringInput
from rlfw.agents.bandit.drift import DriftDetector
from rlfw.agents.bandit.rewards import OutlierCap
from rlfw.agents.bandit.settings import AdaptiveSettings
from rlfw.core.extensions import FeatureMap
from rlfw.core.specs import EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array


class AdaptiveBandit(BanditAgent):
    """A bandit agent that caps outliers and discounts its past.

    A subclass's `_update` calls `_cap_outliers` and then `_choose_discount`, once each.
    """

    def __init__(self, settings: AdaptiveSettings, env: EnvSpec, seed: int, width: int) -> None:
        super().__init__(settings, env, seed, width)
        slots = self._slots.capacity
        self._outliers = OutlierCap(slots) if settings.outliers == "share" else None
        self._daily_discount = float(settings.discount or 1)
        self._drift = None
        if settings.discount is None:
            self._drift = DriftDetector(self._context_size, slots, env.arm_features)

    def _cap_outliers(self, rows: Rows, reused: Array) -> Rows:
        if not self._outliers:
            return rows
        slot = self._slots.find(rows.action)
        return rows._replace(reward=self._outliers.capped(rows.reward, slot, reused))

    def _excess(self, predicted: Array, inputs: ScoringInput) -> Array | float:
        """Returns what to add to predictions of capped rewards, to make them mean rewards."""
        xp = inputs.action_set.xp
        return self._outliers.excess(predicted, inputs.slots, xp) if self._outliers else 0.0

    def _choose_discount(self, rows: Rows, errors: Callable[[], Array], days: int) -> float:
        """Returns the factor on the weight of all earlier rows, and applies it to the outliers.

        `errors` computes the new rows' rewards less their predictions, if drift is being detected.
        """
        if self._drift:
            error = errors() if self.rows_learned else rows.reward - rows.reward.mean()
            discount = self._drift.update(rows, error, days)
        else:
            discount = self._daily_discount**days
        if self._outliers and days:
            self._outliers.discount(discount)
        return discount

    def _drift_metrics(self, discount: float) -> dict[str, float]:
        return {"discount": discount} if self._drift else {}

    def inherit(self, state: State, features: FeatureMap) -> None:
        self.set_state(state | self._remapped(state, features))

    @abstractmethod
    def _remapped(self, state: State, features: FeatureMap) -> State:
        """Returns the entries of `state` that must change for the new context features."""

    def get_state(self) -> State:
        state = super().get_state()
        if self._drift:
            state |= prefixed("drift", self._drift.get_state())
        if self._outliers:
            state |= prefixed("outliers", self._outliers.get_state())
        return state

    def set_state(self, state: State) -> None:
        """Restores a state. A new agent also takes the state of one that had fewer slots."""
        if self._env.changing_arms and len(state["slots/ids"]) < self._slots.capacity:
            state = self._with_more_slots(state)
        # A state lacks these sections if the setting has only now been switched on.
        if self._drift and (saved := section("drift", state)):
            self._drift.set_state(saved)
        if self._outliers and (saved := section("outliers", state)):
            self._outliers.set_state(saved)
        super().set_state(state)

    def _with_more_slots(self, state: State) -> State:
        """Returns `state` with each per-slot array as long as this new agent's own."""
        state, slots = dict(state), len(state["slots/ids"])
        added = self._slots.capacity - slots
        for name, array in self.get_state().items():
            if name.startswith("drift/"):  # The detector's sums are by bucket, not by slot.
                continue
            if name in state and np.ndim(array) and len(array) - len(old := state[name]) == added:
                array[:slots] = old[:slots]
                if len(old) > slots:  # The last entry stands for the arms that have no slot.
                    array[slots:] = old[slots]
                state[name] = array
        return state
