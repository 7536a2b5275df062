"""Puts an env, a buffer and an agent in a timed loop, and saves and restores their state."""

import contextlib
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

from rlfw.core.errors import NotRestoredError
from rlfw.core.observers import PhaseTimer, Tick
from rlfw.core.protocols import Agent, Buffer, Env
from rlfw.core.specs import Continuous, Demand
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Regret
from rlfw.training.loop import Loop
from rlfw.training.schedules import Prioritizing, schedule_for


class Trainer:
    """The parts of a run, with their loop. It is the `RunView` that observers get."""

    def __init__(self, env: Env, buffer: Buffer, agent: Agent, demand: Demand) -> None:
        self.env, self.buffer, self.agent, self.demand = env, buffer, agent, demand
        self.regret: Regret | None = None
        self.timer = timer = PhaseTimer()
        env = _timed(env, timer, observe="env", step="env")
        # By its class, since a wrapper that forwards all names may change a batch in its `learn`.
        uploads = {"upload_ahead": "sample"} if hasattr(type(agent), "upload_ahead") else {}
        agent = _timed(agent, timer, act="act", learn="learn", **uploads)
        buffer = _timed(
            buffer, timer, add="add", sample="sample", drain="sample", prioritize="sample"
        )
        self.schedule = schedule_for(env.spec, buffer, agent, demand)
        self._loop = Loop(env, buffer, agent, self.schedule)

    @property
    def steps(self) -> int:
        return self._loop.steps

    @property
    def updates(self) -> int:
        return self.schedule.updates

    def run(self, until: int) -> Generator[Tick, None, None]:
        """Runs the loop, and times it without what the caller does between ticks."""
        with contextlib.closing(self._loop.run(until)) as ticks:
            while True:
                with self.timer(PhaseTimer.WHOLE):
                    tick = next(ticks, None)
                if tick is None:
                    return
                if tick.step.regret:
                    self.regret = (self.regret or Regret()) + tick.step.regret
                yield tick

    @property
    def dropped(self) -> int | None:
        """How many transitions newer ones have pushed out, if the buffer counts them."""
        return getattr(self.buffer, "dropped", None)

    @property
    def actions(self) -> str:
        """The kind and the sizes of the env's actions, which a head's outputs stand for."""
        action = self.env.spec.action
        return f"{len(action.low)} real" if isinstance(action, Continuous) else str(action.counts)

    def get_state(self) -> State:
        """The state of all but the buffer, which is large and may be left out."""
        return {
            "steps": self.steps,
            "actions": self.actions,
            "dropped": self.dropped,
            "regret": self.regret and [self.regret.agent, self.regret.uniform],
            **self.schedule.get_state(),
            **self._loop.episodes.get_state(),
            **prefixed("env", self.env.get_state()),
            **prefixed("agent", self.agent.get_state()),
        }

    def buffer_state(self) -> Iterator[tuple[str, Any]]:
        """The entries of the buffer's state, made one by one if the buffer can do that."""
        yield from getattr(self.buffer, "iter_state", lambda: self.buffer.get_state().items())()

    def restore(self, state: State, buffer_state: Mapping[str, Any] | None) -> list[str]:
        """Goes on from a saved state. Returns a sentence for each reason that this is inexact."""
        self._loop.steps = state["steps"]
        self._loop.episodes.set_state(state)
        self.schedule.set_state(state)
        self.regret = state["regret"] and Regret(*state["regret"])
        self.agent.set_state(section("agent", state))
        if hasattr(self.buffer, "dropped"):
            self.buffer.dropped = state["dropped"] or 0

        losses = []
        if buffer_state is not None:
            self.buffer.set_state(buffer_state)
        elif loss := self.schedule.resume_without_buffer(self.steps):
            losses.append(loss)
            if isinstance(self.buffer, Prioritizing):
                self.buffer.earlier_rows = self.steps
        try:
            self.env.set_state(section("env", state))
        except NotRestoredError as error:
            self._loop.episodes.restart()
            if hasattr(self.buffer, "cut_episodes"):
                self.buffer.cut_episodes()
            losses.append(str(error))
        return losses


def _timed(part: Any, timer: PhaseTimer, **phases: str) -> Any:
    """A stand-in for `part` that adds the time in each named method to that method's phase."""

    def timed_method(name: str, phase: str) -> Callable[..., Any]:
        def call(_: object, *arguments: Any) -> Any:
            with timer(phase):
                # Looked up at each call, since a probe may replace the method later.
                return getattr(part, name)(*arguments)

        return call

    members = {name: timed_method(name, phase) for name, phase in phases.items()}
    members["__getattr__"] = lambda _, name: getattr(part, name)
    members["__len__"] = lambda _: len(part)
    return type(f"Timed{type(part).__name__}", (), members)()
