"""When an agent learns, and from what: replay, rollouts or days, as its `Demand` declares."""

import contextlib
import dataclasses
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, cast, runtime_checkable

import numpy as np

from rlfw.core.compatibility import most_added_at_once
from rlfw.core.protocols import Agent, Buffer
from rlfw.core.specs import Demand, Draining, EnvSpec, Sampling
from rlfw.core.state import State
from rlfw.core.types import Array, Batch, Learned, Observation, Step

# Bounds the observations in one call to `learn`, whatever the number of updates that are due.
_BURST_BYTES = 32 * 2**20


@runtime_checkable
class Prioritizing(Protocol):
    """A buffer that samples its rows by priority."""

    earlier_rows: int
    """The run's rows from before this buffer was made, which its annealing counts too."""

    def prioritize(self, serial: Array, priorities: Array) -> None:
        """Sets the priorities of a batch's rows, except those that have since left the buffer."""


def schedule_for(env: EnvSpec, buffer: Buffer, agent: Agent, demand: Demand) -> "Schedule":
    match demand.schedule:
        case Sampling() as sampling:
            return Replay(env, buffer, agent, sampling)
        case Draining(every=every) if env.sequential:
            return Rollouts(env, buffer, agent, every, demand)
        case Draining(every=every):
            return Days(env, buffer, agent, every)
    return Schedule(env, buffer, agent)


class Schedule:
    """What the loop asks of every schedule. By itself, it is that of an agent that never learns."""

    def __init__(self, env: EnvSpec, buffer: Buffer, agent: Agent) -> None:
        self._env, self._buffer, self._agent = env, buffer, agent
        self.updates = 0
        self._learned: list[Learned] = []
        self._last_batch: Batch | None = None
        self._rows_left = 0
        """The rows of a bandit's batch that the run's end cut off, for an extension to finish."""

    def __enter__(self) -> None:
        """Starts any threads of the schedule's own."""

    def __exit__(self, *exception: object) -> None:
        """Waits for those threads to end."""

    def limit_rows(self, observation: Observation, steps_left: int) -> Observation:
        """Returns the rows to act on. A bandit may offer more than the run has steps for."""
        if self._env.sequential:
            return observation
        rows = min(len(observation), self._rows_left or len(observation))
        self._rows_left = max(0, rows - steps_left)
        return observation.head(rows - self._rows_left)

    def prefetch(self, steps: int) -> None:
        """May start to sample for the updates that are due by `steps`, while the agent acts."""

    def learning_meanwhile(self) -> contextlib.AbstractContextManager[None]:
        """A context in which the agent may learn from what was prefetched, while the envs step."""
        return contextlib.nullcontext()

    def learn_if_due(
        self, observation: Observation, step: Step, steps: int
    ) -> tuple[list[Learned], Batch | None]:
        """Makes the updates that are still due. Returns all of this tick's, and the last batch."""
        # A cut batch waits for its other rows, so an extended run equals one that was longer.
        if not self._rows_left:
            self._learn_due(observation, step, steps)
        if step.day_ended and (end_day := getattr(self._agent, "end_day", None)):
            end_day()
        result = self._learned, self._last_batch
        self._learned, self._last_batch = [], None
        return result

    def _learn_due(self, observation: Observation, step: Step, steps: int) -> None:
        """Calls `_learn` with each batch that is due."""

    def _learn(self, batch: Batch, steps: Array) -> None:
        learned = self._agent.learn(batch, steps)
        if batch.serial is not None and learned.priorities is not None:
            cast(Prioritizing, self._buffer).prioritize(batch.serial, np.ravel(learned.priorities))
        self.updates += learned.updates
        self._learned.append(learned)
        self._last_batch = batch

    def missed_updates(self) -> str | None:
        """A warning, if the run has ended with less learning than the agent asked for."""
        return None

    def resume_without_buffer(self, steps: int) -> str | None:
        """Adapts to a buffer that starts empty at `steps`, and says what that loses."""
        return None

    def get_state(self) -> State:
        return {"updates": self.updates, "rows_left": self._rows_left}

    def set_state(self, state: State) -> None:
        self.updates, self._rows_left = state["updates"], state["rows_left"]


class Replay(Schedule):
    """Learns from sampled minibatches, in bursts that are each one call to the agent.

    A second thread samples and uploads while the agent acts, and learns while the envs step. The
    threads share nothing, and the buffer takes the step only when both are done, so there is a
    fixed lag and no race. A bandit's step can be a whole day, so there learning comes after it.
    """

    def __init__(self, env: EnvSpec, buffer: Buffer, agent: Agent, sampling: Sampling) -> None:
        super().__init__(env, buffer, agent)
        self._sampling = sampling
        self._sample_removes: bool = getattr(buffer, "sample_removes", False)
        self._longest_burst = max(
            1, _BURST_BYTES // max(1, sampling.batch_size * env.observation_bytes)
        )
        self.updates_due = 0
        """The updates that the agent has asked for. A buffer that runs dry allows fewer."""
        self._prefetched: tuple[list[Array], Future[Batch]] | None = None

    def __enter__(self) -> None:
        self._learner = ThreadPoolExecutor(1, "learner")

    def __exit__(self, *exception: object) -> None:
        self._learner.shutdown()

    def prefetch(self, steps: int) -> None:
        bursts = self._take_due_bursts(steps) if self._env.sequential else []
        if bursts:
            self._prefetched = bursts, self._learner.submit(self._sample_ahead, bursts[0])

    @contextlib.contextmanager
    def learning_meanwhile(self) -> Iterator[None]:
        if not self._prefetched:
            yield
            return
        (bursts, first_batch), self._prefetched = self._prefetched, None
        learning = self._learner.submit(self._learn_bursts, bursts, first_batch.result())
        yield
        learning.result()

    def _learn_due(self, observation: Observation, step: Step, steps: int) -> None:
        for burst in self._take_due_bursts(steps):
            self._learn(self._sample(burst), burst)

    def _learn_bursts(self, bursts: list[Array], first_batch: Batch) -> None:
        self._learn(first_batch, bursts[0])
        for burst in bursts[1:]:
            self._learn(self._sample(burst), burst)

    def _sample_ahead(self, burst: Array) -> Batch:
        batch = self._sample(burst)
        if upload_ahead := getattr(type(self._agent), "upload_ahead", None):
            upload_ahead(self._agent, batch, burst)
        return batch

    def _sample(self, burst: Array) -> Batch:
        return self._buffer.sample(len(burst) * self._sampling.batch_size)

    def _take_due_bursts(self, steps: int) -> list[Array]:
        """The steps of the updates to make now, in bursts. An empty buffer leaves them due."""
        sampling, longest = self._sampling, self._longest_burst
        if not len(self._buffer):
            return []
        first, self.updates_due = self.updates_due, max(self.updates_due, sampling.due_by(steps))
        count = self.updates_due - first
        if self._sample_removes:
            count = min(count, len(self._buffer) // sampling.batch_size)
        starts = range(0, count, longest)
        return [sampling.steps_of(first + start, min(longest, count - start)) for start in starts]

    def missed_updates(self) -> str | None:
        if self._sample_removes and self.updates < self.updates_due:
            return (
                f"This buffer gives each transition once, which left {self.updates:,} of the "
                f"{self.updates_due:,} updates that were due. buffer=uniform allows them all."
            )
        if self.updates or not len(self._buffer):
            return None
        step = self._sampling.steps_of(self.updates_due, 1)[0]
        return _nothing_learned(f"step {step:,} (see agent.learning_starts)")

    def resume_without_buffer(self, steps: int) -> str:
        # Learning from the first few transitions alone would undo what the agent knows.
        starts = self._sampling.starts
        self.updates_due = self._sampling.due_by(steps + starts)
        return f"The buffer starts empty, and learning waits {starts:,} steps for it."

    def get_state(self) -> State:
        return super().get_state() | {"updates_due": self.updates_due}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.updates_due = state["updates_due"]


class Days(Schedule):
    """Gives a bandit's agent each row once: when a day ends, or the buffer is full."""

    def __init__(self, env: EnvSpec, buffer: Buffer, agent: Agent, every: int | None) -> None:
        """With `every`, it also learns after each batch of rows that reaches a multiple of it."""
        super().__init__(env, buffer, agent)
        self._every = every

    def limit_rows(self, observation: Observation, steps_left: int) -> Observation:
        room = self._buffer.capacity - len(self._buffer)
        return super().limit_rows(observation.head(room), steps_left)

    def _learn_due(self, observation: Observation, step: Step, steps: int) -> None:
        # By the buffer's rows, not the step's, since the run's end may have cut a batch in two.
        if _drain_is_due(self._buffer, step, steps, len(self._buffer), self._every, room_needed=1):
            self._learn(self._buffer.drain(), np.array([steps]))

    def missed_updates(self) -> str | None:
        waiting = len(self._buffer) and not self.updates
        return _nothing_learned("the end of the first day") if waiting else None

    def resume_without_buffer(self, steps: int) -> str:
        return _ROWS_LOST


class Rollouts(Schedule):
    """Gives an on-policy agent each rollout once, whole and in order, with its `first` flags."""

    def __init__(
        self, env: EnvSpec, buffer: Buffer, agent: Agent, length: int | None, demand: Demand
    ) -> None:
        """A rollout has `length` steps over all envs, and ends sooner if the buffer is full."""
        super().__init__(env, buffer, agent)
        self._length, self._room_needed = length, most_added_at_once(env, demand)
        # n-step transitions reach the buffer as their windows close, and so not in order.
        self._in_order = demand.n_step == 1
        self._first_rows: list[int] = []
        """The positions in the buffer of the transitions that begin an episode."""

    def _learn_due(self, observation: Observation, step: Step, steps: int) -> None:
        if self._in_order and observation.first is not None:
            start = len(self._buffer) - len(observation)
            self._first_rows += (start + np.flatnonzero(observation.first)).tolist()
        if _drain_is_due(
            self._buffer, step, steps, len(observation), self._length, self._room_needed
        ):
            rollout = self._buffer.drain()
            if self._in_order:
                first = np.isin(np.arange(len(rollout)), self._first_rows)
                rollout, self._first_rows = dataclasses.replace(rollout, first=first), []
            self._learn(rollout, np.array([steps]))

    def missed_updates(self) -> str | None:
        if self._length and self._length > (capacity := self._buffer.capacity):
            return f"buffer.capacity={capacity} cut the rollouts of {self._length:,} steps short."
        waiting = len(self._buffer) and not self.updates
        return _nothing_learned("the end of the first rollout") if waiting else None

    def resume_without_buffer(self, steps: int) -> str:
        self._first_rows = []
        return _ROWS_LOST

    def get_state(self) -> State:
        return super().get_state() | {"first_rows": list(self._first_rows)}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self._first_rows = list(state["first_rows"])


_ROWS_LOST = "The buffer starts empty, so any rows that it held stay unlearned."


def _drain_is_due(
    buffer: Buffer, step: Step, steps: int, rows: int, every: int | None, room_needed: int
) -> bool:
    """Whether a day has ended, the buffer is full, or the last `rows` steps end a period."""
    period_ended = every is not None and steps % every < rows
    full = buffer.capacity - len(buffer) < room_needed
    return len(buffer) > 0 and (step.day_ended or period_ended or full)


def _nothing_learned(first_update: str) -> str:
    return f"Nothing was learned: the run ended before the first update, at {first_update}."
