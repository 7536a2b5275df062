"""The policy that `rlfw.load_policy` returns, which takes an env's own observations."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from rlfw.core import protocols
from rlfw.core.errors import UsageError
from rlfw.core.extensions import Preprocessing
from rlfw.core.specs import Continuous, Discrete, MultiDiscrete
from rlfw.core.types import Array, Observation, Values, first_not_finite, named_arrays
from rlfw.envs.gym.actions import flat_mask


class Policy:
    """A trained policy that plays as in evaluation, and no longer needs its run's folder."""

    def __init__(self, _agent: protocols.Agent, _env: protocols.Env, _seed: int) -> None:
        # Two of them, so that asking for values does not change the draws of later actions.
        self._decide, self._value = _agent.policy(_seed), _agent.policy(_seed)
        self._env = _env.spec
        self._own = _env if isinstance(_env, Preprocessing) else None
        self._standardization = self._own.standardization() if self._own else None
        self.state: Mapping[str, Array] = {}
        """What a recurrent policy remembers of each row's episode. It may be read and set."""

    def reset(self) -> None:
        """Clears a recurrent policy's memory. Call it when an episode starts."""
        self.state = {}

    def act(self, observation: Any, *, action_mask: Any = None, first: Any = None) -> Any:
        """Returns an action that the env takes for one observation, and an array for a batch.

        An env's `action_mask` is needed unless the observation holds it. `first` says which rows
        start an episode, and clears a recurrent policy's memory of those alone.
        """
        seen, single = self._seen(observation, action_mask, first)
        if not len(seen):
            return np.zeros((0, *self._env.action.array.shape), self._env.action.array.dtype)
        decision = self._decide(seen)
        if isinstance(observation, Observation):
            return decision.action
        self.state = decision.policy_state
        actions = list(map(self._own.own_action, decision.action) if self._own else decision.action)
        if single:
            return int(actions[0]) if isinstance(self._env.action, Discrete) else actions[0]
        return actions if isinstance(actions[0], dict | tuple) else np.array(actions)

    def action_values(self, observation: Any, *, action_mask: Any = None) -> Array:
        """Returns Q-values or a bandit's predicted rewards: `[actions]`, or `[rows, actions]`.

        They are in the units of training's rewards, and a masked action has -inf. A recurrent
        policy reads its memory, and leaves it as it is.
        """
        seen, single = self._seen(observation, action_mask, None)
        if not len(seen):
            return np.zeros((0, self._env.num_actions), np.float32)
        if (values := self._value(seen).scores) is None:
            raise UsageError(
                "This policy has no action values. Only Q agents and bandits estimate them."
            )
        if seen.action_mask is not None:
            values = np.where(seen.action_mask, values, -np.inf)
        return np.asarray(values[0] if single else values)

    def _seen(self, observation: Any, action_mask: Any, first: Any) -> tuple[Observation, bool]:
        """Returns what the agent sees, and whether that came as one observation."""
        if isinstance(observation, Observation):
            return dataclasses.replace(observation, values=self._rows(observation.values)[0]), False
        if self._env.changing_arms:
            raise UsageError("This policy's arms change, so it takes an Observation that has them.")
        values, single = self._rows(
            self._own.encoder.encode(observation) if self._own else observation
        )
        if not (count := len(Observation(values))):
            return Observation(values), single
        if action_mask is None and self._env.masked and self._own:
            action_mask = self._own.action_mask_in(observation)
        state, mask = self._state_for(count, first), self._mask(action_mask, count, single)
        return Observation(values, policy_state=state, action_mask=mask), single

    def _rows(self, values: Values) -> tuple[Values, bool]:
        """Checks the values. Returns them as a batch, and whether they were one observation."""
        specs, given = named_arrays("", self._env.observation), named_arrays("", values)
        if specs.keys() != given.keys():
            names = ", ".join(name[1:] for name in specs)
            wanted = f"a mapping of the arrays {names}" if names else "one array"
            raise UsageError(f"An observation of this policy is {wanted}.")
        rows, batch_shapes = {}, set()
        for name, spec in specs.items():
            array = np.asarray(given[name])
            if spec.shape not in (array.shape, array.shape[1:]):
                raise UsageError(
                    f"An observation{name} has the shape {spec.shape}, and a batch one more axis "
                    f"before that. This has {array.shape}."
                )
            if name in self._env.frame_arrays and (
                array.dtype.kind == "f" or ((array < 0) | (array > 255)).any()
            ):
                raise UsageError("Frames are whole numbers from 0 to 255. The policy scales them.")
            with np.errstate(over="ignore"):
                array = array.astype(spec.dtype)
            if entry := first_not_finite(f"observation{name}", array):
                raise UsageError(f"The policy was given {entry}, which is not a finite number.")
            batch_shapes.add(array.shape[: array.ndim - len(spec.shape)])
            rows[name[1:]] = array.reshape(-1, *spec.shape)
        if len(batch_shapes) > 1:
            raise UsageError("The observation's arrays have different numbers of rows.")
        if self._standardization:
            mean, deviation, low, high = self._standardization
            rows[""] = np.clip((rows[""] - mean) / deviation, low, high)
        return rows.get("", rows), batch_shapes == {()}

    def _mask(self, given: Any, rows: int, single: bool) -> Array | None:
        spec = self._env.action
        if not self._env.masked or isinstance(spec, Continuous):
            if given is not None:
                raise UsageError("This policy was trained without masks. Leave action_mask out.")
            return None
        if given is None:
            raise UsageError(
                "This policy was trained with action masks, and has not learned to avoid a masked "
                "action by itself. Give the env's mask: act(observation, action_mask=mask)."
            )
        if single:
            given = [given]
        elif isinstance(given, tuple) and isinstance(spec, MultiDiscrete):
            given = list(zip(*given, strict=True))  # A vector env's batch, entry by entry.
        if len(given) != rows:
            raise UsageError(f"action_mask needs a mask for each of {rows} observations.")
        try:
            return np.array([flat_mask(row, spec) for row in given])
        except ValueError as fault:
            raise UsageError(f"The policy was given {fault}.") from None

    def _state_for(self, rows: int, first: Any) -> Mapping[str, Array]:
        if np.size(first) not in (1, rows):
            raise UsageError(f"first needs one truth value, or one for each of {rows} rows.")
        starts = np.broadcast_to(np.asarray(first, bool).ravel(), rows)
        if starts.all():
            return {}
        state = {name: np.array(array) for name, array in self.state.items()}
        for array in state.values():
            if len(array) != rows:
                raise UsageError(
                    f"This policy remembers {len(array)} episodes, and was given {rows} "
                    "observations. Call reset() before a batch of another size."
                )
            array[starts] = 0
        return state
