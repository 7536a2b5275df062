"""What a policy's graph reads at one step: observations, their action masks, and any memories."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from rlfw.agents.graphs import rows_of
from rlfw.agents.networks import Memory
from rlfw.core.errors import UsageError
from rlfw.core.specs import ArraySpec, EnvSpec
from rlfw.core.types import Array, Batch, Observation, Values, map_arrays

MASKED = -1e20
"""The value or logit of a masked action. It is finite, so that 0 times it is 0."""


class Inputs(NamedTuple):
    """Arrays, tensors or their specs."""

    observation: Values
    action_mask: Any
    """`[rows, actions]`, or None for an env without masks."""
    memories: Mapping[str, Any]
    """Each recurrent network's state, `[rows, units]`, by its name in `policy_state`."""

    @classmethod
    def signature(cls, env: EnvSpec, memory_units: Mapping[str, int]) -> Self:
        memories = {name: ArraySpec((units,)) for name, units in memory_units.items() if units}
        mask = rows_of(env.mask_array) if env.masked else None
        return cls(rows_of(env.observation), mask, rows_of(memories))

    def arrays_of(self, observation: Observation) -> "Inputs":
        """Fills this signature. Memories start at 0, and without a mask any action is allowed."""

        def zeros(spec: tf.TensorSpec) -> Array:
            return np.zeros((len(observation), spec.shape[1]), spec.dtype.as_numpy_dtype)

        values = map_arrays(
            lambda spec, x: np.asarray(x, spec.dtype.as_numpy_dtype),
            self.observation,
            observation.values,
        )
        mask = None if self.action_mask is None else observation.action_mask
        if mask is None and self.action_mask is not None:
            mask = ~zeros(self.action_mask)
        state = observation.policy_state
        memories = {k: state[k] if k in state else zeros(one) for k, one in self.memories.items()}
        return Inputs(values, mask, memories)

    def memory(self, name: str) -> Memory | None:
        return Memory(self.memories[name]) if name in self.memories else None


def stored_memories(before: Mapping[str, Array], after: Mapping[str, Array]) -> dict[str, Array]:
    """Names the memories around a step as `MemorySettings.memory_specs` declares them."""
    return {**before, **{f"next_{name}": state for name, state in after.items()}}


def next_observation_of(batch: Batch) -> Observation:
    """What each row's action led to, with the memories that the policy had there."""
    stored = batch.extras.items()
    memories = {k.removeprefix("next_"): x for k, x in stored if k.startswith("next_")}
    return Observation(
        batch.next_observation, policy_state=memories, action_mask=batch.next_action_mask
    )


def check_masks(batch: Batch, env: EnvSpec) -> None:
    if env.masked and (batch.action_mask is None or batch.next_action_mask is None):
        raise UsageError(
            "This env masks actions, and the buffer gave no action_mask and next_action_mask. "
            "Store them in the buffer, or use a built-in one."
        )


def masked(values: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    """Puts `MASKED` in `[rows, actions, ...]` wherever an action is not allowed."""
    if mask is None:
        return values
    return tf.where(mask[(..., *[None] * (values.shape.rank - 2))], values, MASKED)
