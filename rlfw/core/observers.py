"""How metrics, evaluation, checkpoints and debugging tools follow a run without being in its loop.

A new metric is logged by `training/metrics.py`. Any other new thing that happens as a run goes is
an `Observer`, and `training/job.py` lists those in the order in which they are called.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from rlfw.core.protocols import Agent, Buffer, Env
from rlfw.core.specs import Demand, EnvSpec
from rlfw.core.state import State
from rlfw.core.types import Array, Batch, Decision, Learned, Observation, Step


@dataclass(frozen=True)
class Tick:
    """One pass through the loop."""

    observation: Observation
    decision: Decision
    step: Step
    learned: Sequence[Learned]
    batch: Batch | None
    """The last batch that the agent learned from in this pass."""

    def greedy(self) -> tuple[Array, Array | None]:
        """Each row's greedy action and its score. Without scores, the action that was chosen."""
        scores, arms = self.decision.scores, self.observation.arms
        if scores is None:
            return self.decision.action, None
        if (mask := self.observation.action_mask) is not None:
            scores = np.where(mask, scores, -np.inf)
        if arms is None:
            return scores.argmax(axis=1), scores.max(axis=1)
        scores = np.where(arms.available, scores, -np.inf)
        return arms.ids[scores.argmax(axis=1)], scores.max(axis=1)


class Observer:
    """Follows a run between the passes through its loop. Override only what is needed."""

    state_prefix: ClassVar[str] = "training"
    """Where a checkpoint keeps the observer's state."""
    stops_for: str | None = None
    """Once set to a reason, the run finishes without another step."""

    def on_start(self) -> None:
        """Called before the first step, also after a resume."""

    def on_tick(self, tick: Tick) -> None:
        """Called after each pass. An exception ends the run."""

    def on_finish(self) -> None:
        """Called after the last step, before the final checkpoint."""

    def close(self) -> None:
        """Called last, however the run has ended."""

    def summary(self) -> dict[str, Any]:
        """The observer's entries of `summary.json`."""
        return {}

    def get_state(self) -> State:
        return {}

    def set_state(self, state: State) -> None:
        """Goes on from what `get_state` gave to a checkpoint."""


class PhaseTimer:
    """Adds up the time in each phase of the loop. A phase is on one thread at a time."""

    PHASES = ("act", "env", "add", "sample", "learn")
    WHOLE = "tick"

    def __init__(self) -> None:
        self._seconds = dict.fromkeys((*self.PHASES, self.WHOLE), 0.0)
        self.annotate: Callable[[str], contextlib.AbstractContextManager[object]]
        self.annotate = contextlib.nullcontext  # A profiler replaces it, to name the phases.

    @contextlib.contextmanager
    def __call__(self, phase: str) -> Iterator[None]:
        started = time.perf_counter()
        with self.annotate(phase):
            yield
        self._seconds[phase] += time.perf_counter() - started

    def take_shares(self) -> dict[str, float]:
        """Each phase's share of the time since the last call. Phases overlap, so may pass 1."""
        seconds, self._seconds = self._seconds, dict.fromkeys(self._seconds, 0.0)
        whole = seconds[self.WHOLE]
        return {phase: seconds[phase] / whole for phase in self.PHASES} if whole else {}


class RunView(Protocol):
    """What an observer may look at, besides the ticks."""

    env: Env
    buffer: Buffer
    agent: Agent
    demand: Demand
    timer: PhaseTimer

    @property
    def steps(self) -> int: ...

    @property
    def updates(self) -> int: ...


class Instrument(Protocol):
    """Tools that a section of the config attaches to a run, as `debug.*` does."""

    def check_specs(self, env: EnvSpec, demand: Demand) -> None:
        """Raises `UsageError` for what the tools cannot follow, before anything is built."""

    def check_buffer(self, buffer: Buffer) -> None:
        """Raises `UsageError` if the tools cannot follow this buffer."""

    def context(self) -> contextlib.AbstractContextManager[object]:
        """The context in which the buffer and the agent are built and trained."""

    def observers(self, run: RunView, folder: Path) -> list[Observer]: ...
