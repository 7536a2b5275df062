"""What passes between an env, a buffer and an agent. Every array is `[rows, ...]`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]

ALIGNMENT = 64
"""An array that starts at a multiple of this many bytes can reach TensorFlow without a copy."""


def first_not_finite(name: str, values: Array) -> str | None:
    """The first NaN or infinity, as in `name[2, 0] = nan`."""
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return None
    index = np.argwhere(~finite)[0].tolist()
    return f"{name}{index} = {values[tuple(index)]}"


@dataclass(frozen=True, kw_only=True)
class Arms:
    """The arms on offer, where they change. An action is then one of `ids`."""

    ids: Array
    """`[arms]`, ascending."""
    available: Array
    """`[rows, arms]`, bool."""
    features: Array | None = None
    """`[arms, features]`."""

    def checked_columns(self, action: Array) -> Array:
        """Where each row's action is in `ids`, once it is known to be available for that row."""
        column: Array = np.searchsorted(self.ids, action).clip(max=len(self.ids) - 1)
        offered = (self.ids[column] == action) & self.available[np.arange(len(action)), column]
        if not offered.all():
            raise ValueError(f"Arm {action[~offered][0]} was chosen, but is not available.")
        return column

    def features_of(self, action: Array) -> Array | None:
        return None if self.features is None else self.features[np.searchsorted(self.ids, action)]


@dataclass(frozen=True)
class Observation:
    """What an agent acts on."""

    values: Array
    arms: Arms | None = None

    def __len__(self) -> int:
        return len(self.values)

    def head(self, rows: int) -> Self:
        """The first `rows` rows."""
        arms = self.arms and replace(self.arms, available=self.arms.available[:rows])
        return replace(self, values=self.values[:rows], arms=arms)


@dataclass(frozen=True)
class Decision:
    """What an agent chose."""

    action: Array
    propensity: Array | None = None
    """The probability with which each action was drawn."""
    probabilities: Array | None = None
    """`[rows, actions]`, or `[rows, arms]` in the order of `Arms.ids`."""
    scores: Array | None = None
    """Q-values, or a bandit's predicted rewards, in the shape of `probabilities`."""
    extras: Mapping[str, Array] = field(default_factory=dict)

    def checked_action(self, num_actions: int) -> Array:
        """A copy of the actions, once they are known to be in range."""
        wrong = [action for action in self.action.tolist() if action not in range(num_actions)]
        if wrong:
            raise ValueError(f"Actions go from 0 to {num_actions - 1}, but {wrong[0]} was chosen.")
        return self.action.astype(np.int32)

    def propensity_or_nan(self) -> Array:
        if self.propensity is None:
            return np.full(len(self.action), np.nan, np.float32)
        return self.propensity.astype(np.float32)


@dataclass(frozen=True)
class Episode:
    """A whole game, or a bandit's day. Its score is raw, whatever training saw."""

    score: float
    length: int


@dataclass(frozen=True)
class Regret:
    """Expected reward lost against the best arms: by the agent, and by the uniform policy."""

    agent: float = 0.0
    uniform: float = 0.0

    def __add__(self, other: "Regret") -> "Regret":
        return Regret(self.agent + other.agent, self.uniform + other.uniform)

    @property
    def normalized(self) -> float | None:
        """100 for the uniform policy and 0 for the best; None while there was nothing to lose."""
        return 100 * self.agent / self.uniform if self.uniform else None


@dataclass(frozen=True, kw_only=True)
class Step:
    """What an env made of a decision."""

    action: Array
    """The action really taken, which an env may have put in place of the agent's."""
    propensity: Array
    """That action's probability; NaN if unknown."""
    reward: Array
    terminated: Array
    truncated: Array
    next_observation: Array
    """What the action led to: at an episode's end its true last observation, never a reset."""
    episodes: tuple[Episode, ...] = ()
    """Those that ended in this step."""
    day_ended: bool = False
    regret: Regret | None = None


@dataclass(frozen=True, kw_only=True)
class Transitions:
    """One step of each env, as a buffer takes it."""

    observation: Array
    action: Array
    reward: Array
    terminated: Array
    truncated: Array
    next_observation: Array
    propensity: Array | None = None
    arm_features: Array | None = None
    """Those of the arm that was taken."""
    extras: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.action)

    @classmethod
    def of(cls, observation: Observation, decision: Decision, step: Step) -> Self:
        return cls(
            observation=observation.values,
            action=step.action,
            reward=step.reward,
            terminated=step.terminated,
            truncated=step.truncated,
            next_observation=step.next_observation,
            propensity=step.propensity,
            arm_features=observation.arms.features_of(step.action) if observation.arms else None,
            extras=decision.extras,
        )


@dataclass(frozen=True, kw_only=True)
class Batch(Transitions):
    """Transitions as a buffer gives them back, each spanning up to `n_step` steps.

    `reward` is the discounted sum over those steps. `terminated`, `truncated` and
    `next_observation` are those of the last one.
    """

    discount: Array
    """The weight of `next_observation`'s value: 0 if terminated, else discount ** steps."""
    weight: Array | None = None
    """The factor on each row's loss that undoes the bias of its sampling; None for no bias."""
    serial: Array | None = None
    """By which a prioritized buffer knows each row again."""


@dataclass(frozen=True)
class Learned:
    """What came of one call to `learn`."""

    updates: int
    metrics: Mapping[str, float] = field(default_factory=dict)
    priorities: npt.ArrayLike | None = None
    """How much each row of the batch had to teach. It may be a tensor that is still on a GPU."""
