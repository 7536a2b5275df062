"""What is known of the run or the model whose rows are inspected."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from rlfw.core.state import State, section
from rlfw.core.types import Array
from rlfw.debug.inspection.recording import PREFIX


@dataclass(frozen=True, kw_only=True)
class Subject:
    config: Mapping[str, Any]
    observation_shape: Sequence[int] | None = None
    num_actions: int | None = None
    """None if it is not known, or if arms come and go."""
    action_names: Sequence[str] = ()
    num_envs: int = 1
    sequential: bool = False
    n_step: int = 1
    discount: float = 1.0
    drains: bool = True
    recorded: State = field(default_factory=dict)

    @classmethod
    def of(cls, config: Mapping[str, Any], state: State) -> Self:
        """A checkpoint without a record has to be judged by its config and its envs' state."""
        recorded = section(PREFIX, state)
        sequential = "agent/rows_learned" not in state and not state.get("regret")
        stack = state.get("env/0/observation")
        facts = {
            "observation_shape": getattr(stack, "shape", None),
            "num_actions": None,
            "num_envs": _setting(config, "env.num_envs", 1),
            "sequential": sequential,
            "n_step": _setting(config, "agent.n_step", 1),
            "discount": _setting(config, "agent.discount", 1.0) if sequential else 1.0,
            "drains": not sequential,
        }
        known = {name: recorded.get("facts", {}).get(name, guess) for name, guess in facts.items()}
        names = recorded.get("action_names", ())
        return cls(config=config, action_names=names, recorded=recorded, **known)

    def setting(self, key: str) -> Any:
        """None if the config lacks it."""
        return _setting(self.config, key, None)

    def action_name(self, action: int) -> str:
        return self.action_names[action] if 0 <= action < len(self.action_names) else str(action)

    def scores(self, kind: str) -> dict[int, Array]:
        """Those recorded for the `buffer` or the `memory`, by position."""
        positions, scores = (self.recorded.get(f"{kind}/{n}", ()) for n in ("positions", "scores"))
        return dict(zip(positions, scores, strict=True))


def _setting(config: Mapping[str, Any], key: str, default: Any) -> Any:
    value: Any = config
    for name in key.split("."):
        value = value.get(name) if isinstance(value, Mapping) else None
    return default if value is None else value
