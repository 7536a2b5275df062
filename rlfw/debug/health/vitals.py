"""The figures that show how a run is doing, gathered over each period of the log."""

import dataclasses
import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from rlfw.core.extensions import Examinable, Transparent
from rlfw.core.state import State
from rlfw.core.types import Array
from rlfw.training.loop import Loop, Tick

_EXAMINED_ROWS = 256


def best_choices(tick: Tick) -> tuple[Array, Array | None]:
    """Each row's greedy action and its score. Without scores, the action that was chosen."""
    scores, arms = tick.decision.scores, tick.observation.arms
    if scores is None:
        return tick.decision.action, None
    if arms is None:
        return scores.argmax(axis=1), scores.max(axis=1)
    scores = np.where(arms.available, scores, -np.inf)
    return arms.ids[scores.argmax(axis=1)], scores.max(axis=1)


@dataclass
class _Period:
    size: int = 0
    q_sum: float = 0.0
    q_max: float | None = None
    age_sum: float = 0.0
    samples: int = 0
    examined: dict[str, float] | None = None
    actions: Counter[int] = field(default_factory=Counter)


class Vitals:
    def __init__(self, loop: Loop) -> None:
        self._loop, self._period = loop, _Period()
        self._buffer = loop.buffer if isinstance(loop.buffer, Transparent) else None
        self._agent = loop.agent if isinstance(loop.agent, Examinable) else None

    def see(self, tick: Tick) -> None:
        period = self._period
        period.size = len(self._loop.buffer)  # A resume may end the period without the buffer.
        period.actions.update(tick.decision.action.tolist())
        if (q := best_choices(tick)[1]) is not None:
            highest = float(q.max())
            period.q_sum += float(q.sum())
            period.q_max = highest if period.q_max is None else max(period.q_max, highest)
        if tick.batch is None:
            return
        if self._buffer is not None:
            period.age_sum += self._buffer.sample_age
            period.samples += 1
        if self._agent and period.examined is None:
            period.examined = dict(self._agent.examine(tick.batch.observation[:_EXAMINED_ROWS]))

    def take(self) -> dict[str, float]:
        """Ends the period. Empty if it had no step."""
        period, self._period, buffer = self._period, _Period(), self._loop.buffer
        if not (rows := period.actions.total()):
            return {}
        row: dict[str, float] = {f"learn/{k}": v for k, v in (period.examined or {}).items()}
        row |= {"buffer/size": period.size, "buffer/evictions": buffer.dropped}
        if period.samples:
            row["buffer/sample_age"] = period.age_sum / period.samples
        if period.q_max is not None:
            row |= {"policy/q_mean": period.q_sum / rows, "policy/q_max": period.q_max}
        counts = period.actions.values()
        row["policy/action_entropy"] = math.fsum(n / rows * math.log(rows / n) for n in counts)
        shares = self._loop.phases.take_shares()
        return row | {f"time/{name}": round(share, 4) for name, share in shares.items()}

    def get_state(self) -> State:
        period = dataclasses.replace(self._period, actions=Counter())
        return vars(period) | {"actions": [list(pair) for pair in self._period.actions.items()]}

    def set_state(self, state: State) -> None:
        self._period = dataclasses.replace(
            _Period(**state), actions=Counter(dict(state["actions"]))
        )
