"""Watches a run for symptoms, and warns once of each."""

import dataclasses
import logging
from typing import Any

from rlfw.core.observers import Observer, RunView, Tick
from rlfw.core.protocols import AgentSettings
from rlfw.core.specs import Sampling
from rlfw.core.state import State
from rlfw.debug.health.process import MemoryGrowth, Retracing
from rlfw.debug.health.symptoms import LEAST_STEPS, SYMPTOMS, Case, Lifetime, Window

# A sound policy can keep to one action through a dip of a few thousand steps.
_SETTLED_STEPS = 5_000

_log = logging.getLogger(__name__)


class HealthMonitor(Observer):
    """Warns of symptoms. It gathers evidence even if not `enabled`, which a resume may change."""

    state_prefix = "training/health"

    def __init__(self, run: RunView, agent: AgentSettings, *, enabled: bool = True) -> None:
        self._run, self._agent, self._enabled = run, agent, enabled
        schedule = run.demand.schedule
        starts = schedule.starts if isinstance(schedule, Sampling) else 0
        self._settles_at = max(starts, agent.explores_until())
        self._lifetime, self._recent, self._settled = Lifetime(), Window(), Window()
        self._retracing, self._memory = Retracing(), MemoryGrowth(run.buffer)
        self.warned: list[str] = []

    def on_tick(self, tick: Tick) -> None:
        run = self._run
        settled = run.updates > 0 and run.steps > self._settles_at
        self._lifetime.see(tick, sequential=run.env.spec.sequential, settled=settled)
        if run.updates:
            self._recent.see(tick)
        if settled:
            self._settled.see(tick)
        if self._watches("retracing"):
            self._warn("retracing", self._retracing.check())
        if run.steps % LEAST_STEPS < len(tick.step.action):
            self._review(finished=False)
            self._warn("memory_growth", self._memory.check(run.steps))
            if self._recent.steps >= LEAST_STEPS:
                self._recent = Window()
            if self._settled.steps >= _SETTLED_STEPS:
                self._settled = Window()

    def on_finish(self) -> None:
        self._review(finished=True)

    def _review(self, *, finished: bool) -> None:
        run = self._run
        case = Case(
            env=run.env.spec,
            agent=self._agent,
            discount=run.demand.discount,
            step=run.steps,
            settles_at=self._settles_at,
            finished=finished,
            lifetime=self._lifetime,
            recent=self._recent if self._recent.steps >= LEAST_STEPS else Window(),
            settled=self._settled if self._settled.steps >= _SETTLED_STEPS else Window(),
        )
        for symptom in SYMPTOMS:
            self._warn(symptom.__name__, symptom(case))

    def _watches(self, code: str) -> bool:
        return self._enabled and code not in self.warned

    def _warn(self, code: str, message: str | None) -> None:
        if message and self._watches(code):
            self.warned.append(code)
            _log.warning(message)

    def summary(self) -> dict[str, Any]:
        return {"health_warnings": list(self.warned)}

    def get_state(self) -> State:
        return {
            "warned": list(self.warned),
            "lifetime": dataclasses.asdict(self._lifetime),
            "recent": dataclasses.asdict(self._recent),
            "settled": dataclasses.asdict(self._settled),
        }

    def set_state(self, state: State) -> None:
        self.warned = list(state["warned"])
        self._lifetime = Lifetime(**state["lifetime"])
        self._recent, self._settled = Window(**state["recent"]), Window(**state["settled"])
