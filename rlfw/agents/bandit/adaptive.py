"""What the bandit agents share that follow drift, outliers and changing features."""

from abc import abstractmethod
from collections.abc import Callable, Mapping

from rlfw.agents.bandit.base import BanditAgent, Rows, ScoringInput
from rlfw.agents.bandit.drift import MOST_ROWS, DriftDetector
from rlfw.agents.bandit.rewards import OutlierCap
from rlfw.agents.bandit.settings import AdaptiveSettings
from rlfw.core.extensions import FeatureMap
from rlfw.core.specs import EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Learned

Fade = Callable[[Callable[[], Array]], float]
"""Given a function for the errors on the new rows, returns the factor on all earlier rows."""


class AdaptiveBandit(BanditAgent):
    def __init__(self, settings: AdaptiveSettings, env: EnvSpec, seed: int, width: int) -> None:
        super().__init__(settings, env, seed, width)
        self._discount, slots = settings.discount, self._slots.capacity
        self._drift = (
            None if self._discount else DriftDetector(self._context_size, slots, env.arm_features)
        )
        self._outliers = OutlierCap(slots) if settings.outliers == "share" else None

    @abstractmethod
    def _fit(self, rows: Rows, reused: Array, discount: Fade) -> Learned:
        """Learns `rows`, whose rewards are capped. It calls `fade` once."""

    @abstractmethod
    def _remapped(self, state: State, features: FeatureMap) -> State:
        """The entries of a state that differ for new contexts."""

    def _update(self, rows: Rows, reused: Array, days: int) -> Learned:
        if self._outliers:
            slot = self._slots.find(rows.action)
            rows = rows._replace(reward=self._outliers.capped(rows.reward, slot, reused))

        def discount(errors: Callable[[], Array]) -> float:
            if not self._drift:
                factor = float(self._discount or 1) ** days
            else:
                error = errors() if self.rows_learned else rows.reward - rows.reward.mean()
                some = slice(None, None, len(error) // MOST_ROWS + 1)
                factor = self._drift.discount(rows.take(some), error[some], days)
            if self._outliers:
                self._outliers.discount(factor if days else 1)
            kept.append(factor)
            return factor

        kept: list[float] = []
        learned = self._fit(rows, reused, discount)
        chosen = {"discount": kept[0]} if self._drift else {}
        return Learned(learned.updates, {**learned.metrics, **chosen})

    def _excess(self, predicted: Array, inputs: ScoringInput) -> Array | float:
        xp = inputs.action_set.xp
        return self._outliers.excess(predicted, inputs.slots, xp) if self._outliers else 0.0

    def inherit(self, state: State, features: FeatureMap) -> None:
        self.set_state(state | self._remapped(state, features))

    def _trackers(self) -> Mapping[str, DriftDetector | OutlierCap]:
        both = {"drift": self._drift, "outliers": self._outliers}
        return {name: tracker for name, tracker in both.items() if tracker}

    def get_state(self) -> State:
        state = super().get_state()
        for name, tracker in self._trackers().items():
            state |= prefixed(name, tracker.get_state())
        return state

    def _set_model_state(self, state: State) -> None:
        """A tracker that a setting has only now switched on starts afresh."""
        for name, tracker in self._trackers().items():
            if own := section(name, state):
                tracker.set_state(own)
