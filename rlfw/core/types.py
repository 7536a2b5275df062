"""What passes between an env, a buffer and an agent. Every array is `[rows, ...]`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Values = Any
"""The content of observations: an array, or a flat mapping of named arrays."""

ALIGNMENT = 64
"""An array that starts at a multiple of this many bytes can reach TensorFlow without a copy."""


def aligned_bytes(count: int) -> Array:
    """Returns `count` uninitialised bytes that start at a multiple of `ALIGNMENT`."""
    room = np.empty(count + ALIGNMENT, np.uint8)
    return room[-room.ctypes.data % ALIGNMENT :][:count]


def named_arrays(name: str, values: Values) -> dict[str, Any]:
    """Gives one array as `name`, and the arrays of a mapping as `name/KEY`. It takes specs too."""
    if isinstance(values, Mapping):
        return {f"{name}/{key}": array for key, array in values.items()}
    return {name: values}


def map_arrays(function: Callable[..., Array], *values: Values) -> Values:
    """Applies `function` to arrays, or for each name to the arrays of mappings."""
    if isinstance(values[0], Mapping):
        return {name: function(*(one[name] for one in values)) for name in values[0]}
    return function(*values)


def flat_rows(values: Values) -> Array:
    """Joins each row's arrays into one vector, `[rows, entries]`, so that rows can be compared."""
    arrays = named_arrays("", values).values()
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)


def first_not_finite(name: str, values: Values) -> str | None:
    """Describes the first NaN or infinity, as in `name[2, 0] = nan`."""
    for title, array in named_arrays(name, values).items():
        if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
            index = np.argwhere(~finite)[0].tolist()
            return f"{title}{index} = {array[tuple(index)]}"
    return None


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
        """Finds each row's action in `ids`. Raises if the arm is not available for that row."""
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

    values: Values
    arms: Arms | None = None
    first: Array | None = None
    """Whether each row is the first step of an episode. The loop sets it, and an env need not."""
    policy_state: Mapping[str, Array] = field(default_factory=dict)
    """The last `Decision.policy_state`, with zeros in the rows that are `first`.

    The loop sets it. It is empty until the policy has given one.
    """
    action_mask: Array | None = None
    """`[rows, actions]`, bool: the actions that are allowed, if `EnvSpec.masked`."""

    def __len__(self) -> int:
        values = self.values
        return len(next(iter(values.values())) if isinstance(values, Mapping) else values)

    def head(self, rows: int) -> Self:
        """The first `rows` rows of what an env has given."""
        arms = self.arms and replace(self.arms, available=self.arms.available[:rows])
        return replace(self, values=map_arrays(lambda array: array[:rows], self.values), arms=arms)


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
    """More arrays for the buffer to store, as `Demand.extras` declares them."""
    policy_state: Mapping[str, Array] = field(default_factory=dict)
    """What the policy remembers until its next step, such as a recurrent network's state."""

    def shares(self, ids: Array) -> Array:
        """Returns the probabilities of the arms `ids`, also for an agent that gives none."""
        shares: Array = (
            self.action[:, None] == ids if self.probabilities is None else self.probabilities
        )
        return shares

    def checked_action(self, num_actions: int) -> Array:
        """Returns a copy of discrete actions. Raises if one is out of range."""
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
    info: Mapping[str, float] = field(default_factory=dict)
    """The last value of each number that the env reported. A flag stays a bool."""
    info_sums: Mapping[str, float] = field(default_factory=dict)
    """The sum of each over the episode's steps."""


@dataclass(frozen=True)
class Regret:
    """Expected reward lost against the best arms: by the agent, and by the uniform policy."""

    agent: float = 0.0
    uniform: float = 0.0

    def __add__(self, other: "Regret") -> "Regret":
        return Regret(self.agent + other.agent, self.uniform + other.uniform)

    @property
    def normalized(self) -> float | None:
        """The regret in percent of the uniform policy's; None while there was nothing to lose."""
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
    next_observation: Values
    """What the action led to: at an episode's end its true last observation, never a reset."""
    next_action_mask: Array | None = None
    episodes: tuple[Episode, ...] = ()
    """The episodes that ended in this step."""
    day_ended: bool = False
    regret: Regret | None = None


@dataclass(frozen=True, kw_only=True)
class Transitions:
    """One step of each env, as a buffer takes it."""

    observation: Values
    action: Array
    reward: Array
    terminated: Array
    truncated: Array
    next_observation: Values
    propensity: Array | None = None
    arm_features: Array | None = None
    """The features of the arm that was taken."""
    action_mask: Array | None = None
    next_action_mask: Array | None = None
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
            action_mask=observation.action_mask,
            next_action_mask=step.next_action_mask,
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
    """The number by which a prioritized buffer knows each row again."""
    first: Array | None = None
    """In a rollout of one-step transitions, whether each row is the first step of an episode."""

    def time_major(self, num_envs: int) -> Self:
        """A view of a rollout in which every array is `[time, envs, ...]`."""

        return self._mapped(lambda x: x.reshape(len(x) // num_envs, num_envs, *x.shape[1:]))

    def take(self, rows: Array | slice) -> Self:
        return self._mapped(lambda array: array[rows])

    def _mapped(self, function: Callable[[Array], Array]) -> Self:
        given = {name: value for name, value in vars(self).items() if value is not None}
        return replace(self, **{name: map_arrays(function, one) for name, one in given.items()})


@dataclass(frozen=True)
class Learned:
    """What came of one call to `learn`."""

    updates: int
    metrics: Mapping[str, float] = field(default_factory=dict)
    priorities: npt.ArrayLike | None = None
    """Each row's new priority, such as its TD error. It may be a tensor that is still on a GPU."""
