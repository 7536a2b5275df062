"""The earlier rows that a bandit trains on again, so that a day does not erase the ones before."""

from typing import NamedTuple

import numpy as np

from rlfw.core.types import Array


class Rows(NamedTuple):
    """Logged decisions, oldest first."""

    context: Array
    action: Array
    reward: Array

    def followed_by(self, later: "Rows") -> "Rows":
        return Rows(*map(np.concatenate, zip(self, later, strict=True)))

    def take(self, index: Array) -> "Rows":
        return Rows(*(column[index] for column in self))

    def latest_per_arm(self, limit: int) -> "Rows":
        """Limiting each arm, not the total, keeps what is known of arms that are rarely tried."""
        by_arm = np.argsort(self.action, kind="stable")
        actions = self.action[by_arm]
        rows_from_end = np.searchsorted(actions, actions, side="right") - np.arange(len(actions))
        return self.take(np.sort(by_arm[rows_from_end <= limit]))
