"""An agent whose policy is a user's own function, which a report can rank as a baseline."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np

from rlfw.agents.fixed import FixedPolicyAgent
from rlfw.agents.settings import ScriptedSettings
from rlfw.core.errors import UsageError
from rlfw.core.extensions import Translating
from rlfw.core.specs import Continuous, Device, EnvSpec
from rlfw.core.types import Array, Decision, Observation, map_arrays

_OPTIONAL = ("rng", "action_mask", "arms")


class ScriptedAgent(FixedPolicyAgent):
    """Calls the function for each row, with any of `_OPTIONAL` that it takes by that name."""

    def __init__(self, settings: ScriptedSettings, env: EnvSpec, seed: int, device: Device) -> None:
        super().__init__(seed)
        self._title, self._action = f"agent.function={settings.function}", env.action
        self._function = _imported(settings.function or "", self._title)
        self._takes = [n for n in _OPTIONAL if n in inspect.signature(self._function).parameters]
        self._env: Translating | None = None

    def speak_as(self, env: Translating) -> None:
        """Has the function deal in the env's own observations and actions."""
        self._env = env

    def _decide(self, rng: np.random.Generator, observation: Observation) -> Decision:
        rows = [self._action_for(row, observation, rng) for row in range(len(observation))]
        return Decision(np.array(rows, self._action.array.dtype))

    def _action_for(self, row: int, observation: Observation, rng: np.random.Generator) -> Array:
        seen = map_arrays(lambda rows: np.array(rows[row]), observation.values)
        mask, arms = observation.action_mask, observation.arms
        offered = arms.ids[arms.available[row]] if arms else None
        more = {"rng": rng, "action_mask": None if mask is None else mask[row], "arms": offered}
        own = self._env.own_observation(seen) if self._env else seen
        answer = self._function(own, **{name: more[name] for name in self._takes})
        try:
            given = self._env.agents_action(answer) if self._env else answer
            action = np.asarray(given, float).reshape(self._action.array.shape)
        except (TypeError, ValueError, LookupError):
            action = np.array(np.nan)
        if not self._is_allowed(action, offered):
            raise UsageError(f"{self._title} returned {answer!r}, which is no action of this env.")
        if mask is not None and not isinstance(self._action, Continuous):
            starts = np.cumsum([0, *self._action.counts[:-1]])
            if not mask[row, starts + action.astype(int)].all():
                raise UsageError(
                    f"{self._title} returned {answer!r}, which the env's mask forbids. Give it a "
                    "parameter action_mask, or set gymnasium.action_masks=false."
                )
        return action

    def _is_allowed(self, action: Array, offered: Array | None) -> bool:
        if isinstance(self._action, Continuous):  # The env clips it.
            return bool(np.isfinite(action).all())
        within = self._action.contains(action) if offered is None else action in offered
        return within and not np.any(action % 1)


def _imported(name: str, title: str) -> Callable[..., Any]:
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"{title} cannot be imported: {error}") from error
    if not callable(function):
        raise UsageError(f"{title} is no function. For act in rules.py, write rules:act.")
    found: Callable[..., Any] = function
    return found
