"""Optional methods of a part that several packages use. None is needed to train.

A protocol that only one module asks for is declared in that module.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from rlfw.core.state import State
from rlfw.core.types import Array, Batch, Values

if TYPE_CHECKING:
    import tensorflow as tf

Camera = Callable[[Array, float], None]
"""Takes an RGB picture, uint8 `[height, width, 3]`, and the pictures per second of real time."""


class Baselines(NamedTuple):
    random: float
    human: float

    def normalize(self, score: float) -> float:
        """Returns the human-normalised score: 0 for random play and 100 for human play."""
        return 100 * (score - self.random) / (self.human - self.random)


@dataclass(frozen=True, kw_only=True)
class Description:
    protocol: str
    """The task and the rules that a score depends on, in a line."""
    preprocessing: Mapping[str, Any] = field(default_factory=dict)
    """How to make an observation without rlfw, as JSON values."""
    actions: Sequence[str | int] | None = None
    """What each action stands for."""
    baselines: Baselines | None = None


@runtime_checkable
class Described(Protocol):
    """An env that can say what its scores and observations mean."""

    def describe(self) -> Description: ...


class Standardization(NamedTuple):
    """A map from each raw entry to `clip((entry - mean) / deviation, low, high)`."""

    mean: Array
    deviation: Array
    low: Array
    high: Array


class Encodes(Protocol):
    def encode(self, given: Any) -> Values:
        """Takes one of an env's own observations, or a batch, and gives what an agent sees."""


@runtime_checkable
class Preprocessing(Protocol):
    """An env that prepares its observations, which a policy on its own has to do alike."""

    encoder: Encodes

    def action_mask_in(self, given: Any) -> Any:
        """Returns the mask inside one of the env's own observations or a batch, or else None."""

    def own_action(self, action: Array) -> Any:
        """Converts one of an agent's actions to the form that the env's own `step` takes."""

    def standardization(self) -> Standardization | None:
        """Returns the statistics that the env's wrappers normalise with, if they do."""

    def set_evaluation_state(self, state: State) -> None:
        """Takes from a state what `spawn` needs, whatever the settings that it was saved with."""


@runtime_checkable
class Translating(Protocol):
    """An env whose own observations and actions have another form than an agent's."""

    def own_observation(self, values: Values) -> Any:
        """Converts one row of what an agent sees back to what the env gave."""

    def agents_action(self, action: Any) -> Array:
        """Converts one action that the env's own `step` takes to an agent's form."""


@runtime_checkable
class Transparent(Protocol):
    """A buffer that can be looked into."""

    sample_age: float
    """How many transitions had come after those of the latest sample or drain, on average."""
    on_evict: Callable[[Batch], None] | None
    """If set, it is shown the transitions that newer ones are about to push out."""

    def peek(self, *positions: int) -> Batch:
        """The transitions at `positions` (0 is the oldest, -1 the newest), changing nothing."""


class FeatureMap(NamedTuple):
    """How contexts have changed: new entry `i` is `scale[i] * old[source[i]] + shift[i]`."""

    source: Array
    """-1 for an entry that old contexts lack, and in which they count as 0."""
    scale: Array
    shift: Array

    def take(self, array: Array, axis: int = -1) -> Array:
        """Rearranges an axis that has an entry for each of an old context's. New ones are 0."""
        taken = np.moveaxis(array, axis, -1)[..., self.source] * (self.source >= 0)
        return np.moveaxis(taken, -1, axis)


@runtime_checkable
class Exportable(Protocol):
    """An agent whose policy TensorFlow can run by itself."""

    def serve(self, observation: Values) -> Mapping[str, tf.Tensor]:
        """Takes tensors. Returns `action`, a discrete one's `probabilities`, and any other tensors.

        Where arms change, it is also given `arm_ids`, `available` and any `arm_features`. It gets
        a masked env's `action_mask` by keyword. An agent with `memory_units` gets its `memory` in
        the same way, and returns the next one.
        """
