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
    observation_shape: Sequence[int] = ()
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
        """From what a checkpoint's `state` records. A best policy's records nothing."""
        recorded = section(PREFIX, state)
        names, facts = recorded.get("action_names", ()), recorded.get("facts", {})
        return cls(config=config, action_names=names, recorded=recorded, **facts)

    def setting(self, key: str) -> Any:
        """The value of a dotted key, or None if these parts have no such setting."""
        value: Any = self.config
        for name in key.split("."):
            value = value.get(name) if isinstance(value, Mapping) else None
        return value

    def action_name(self, action: int) -> str:
        return self.action_names[action] if 0 <= action < len(self.action_names) else str(action)

    def scores(self, kind: str) -> dict[int, Array]:
        """Those recorded for the `buffer` or the `memory`, by position."""
        positions, scores = (self.recorded.get(f"{kind}/{n}", ()) for n in ("positions", "scores"))
        return dict(zip(positions, scores, strict=True))
