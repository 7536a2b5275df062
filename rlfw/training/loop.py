"""The one training loop. It reads what the parts declare, and knows none of them."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from rlfw.core.compatibility import most_added_at_once
from rlfw.core.errors import NotRestoredError
from rlfw.core.extensions import CountsDays, Prioritizing
from rlfw.core.protocols import Agent, Buffer, Env
from rlfw.core.specs import Demand, Draining, Sampling
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Array, Batch, Decision, Learned, Observation, Regret, Step, Transitions
from rlfw.training.phases import WHOLE, Phases

# Bounds the observations in one call to `learn`, whatever the number of updates that are due.
_BURST_BYTES = 32 * 2**20
# Envs hold Python's lock while they step. This lets the learner get past its own Python first.
_HEAD_START_SECONDS = 0.002


@dataclass(frozen=True)
class Tick:
    """One pass through the loop."""

    observation: Observation
    decision: Decision
    step: Step
    learned: Sequence[Learned]
    batch: Batch | None
    """The last one that it learned from."""


class Loop:
    """Acts, steps, stores, and learns when that is due. Its state is whole between two ticks."""

    def __init__(self, env: Env, buffer: Buffer, agent: Agent, demand: Demand) -> None:
        self.env, self.buffer, self.agent, self.demand = env, buffer, agent, demand
        self.steps = 0
        self.updates = 0
        self.updates_due = 0
        """The updates that a sampling agent asked for. A buffer that runs dry allows fewer."""
        self.regret: Regret | None = None
        self.phases = Phases()
        self._batch: Batch | None = None
        self._rows_left = 0
        """Of a bandit's batch that the run's end has cut. An extension finishes it, then learns."""

    def run(self, until: int) -> Iterator[Tick]:
        """Sequential envs step together, so they stop at the next multiple of their number."""
        with ThreadPoolExecutor(1, "learner") as learner:
            while self.steps < until:
                with self.phases(WHOLE):
                    tick = self._tick(until, learner)
                yield tick

    def _tick(self, until: int, learner: ThreadPoolExecutor) -> Tick:
        """A second thread samples while the agent acts, and learns while the envs step.

        The two share nothing, and the buffer takes the step only when both are done, so there is a
        fixed lag and no race. A bandit's step can be a whole day, too long a lag, so there the
        agent learns afterwards.
        """
        with self.phases("env"):
            observation = self._observe(until)
        reached, learning = self.steps + len(observation), None
        bursts = self._bursts_due(reached) if self.env.spec.sequential else []
        prefetched = learner.submit(self._sample, bursts[0]) if bursts else None
        with self.phases("act"):
            decision = self.agent.act(observation, self.steps)

        if prefetched:
            learning = learner.submit(self._sample_and_learn, bursts, prefetched.result())
            wait([learning], _HEAD_START_SECONDS)
        with self.phases("env"):
            step = self.env.step(decision)
        learned = learning.result() if learning else []

        with self.phases("add"):
            self.buffer.add(Transitions.of(observation, decision, step))
        self.steps += len(observation)
        if not self._rows_left:
            learned += self._sample_and_learn(self._bursts_due(reached))
        if not self._rows_left and self._drain_is_due(step):
            with self.phases("sample"):
                drained = self.buffer.drain()
            learned.append(self._learn(drained, np.array([self.steps])))
        if step.day_ended and isinstance(self.agent, CountsDays):
            self.agent.end_day()

        self.updates += sum(result.updates for result in learned)
        if step.regret:
            self.regret = (self.regret or Regret()) + step.regret
        batch, self._batch = self._batch, None
        return Tick(observation, decision, step, learned, batch)

    def _observe(self, until: int) -> Observation:
        observation = self.env.observe()
        if self.env.spec.sequential:
            return observation
        rows = min(len(observation), self._rows_left or len(observation))
        if isinstance(self.demand.schedule, Draining):
            rows = min(rows, self._room())
        self._rows_left = max(0, self.steps + rows - until)
        return observation.head(rows - self._rows_left)

    def _bursts_due(self, step: int) -> list[Array]:
        """The steps of the updates to make now, in bursts. An empty buffer leaves them due."""
        sampling = self.demand.schedule
        if not isinstance(sampling, Sampling) or not len(self.buffer):
            return []
        first, self.updates_due = self.updates_due, max(self.updates_due, sampling.due_by(step))
        count = self.updates_due - first
        if self.buffer.sample_removes:
            count = min(count, len(self.buffer) // sampling.batch_size)
        longest = max(1, _BURST_BYTES // (sampling.batch_size * self.env.spec.observation.nbytes))
        starts = range(0, count, longest)
        return [sampling.steps_of(first + start, min(longest, count - start)) for start in starts]

    def _sample_and_learn(self, bursts: list[Array], first: Batch | None = None) -> list[Learned]:
        """`first` is the first burst's batch, if that was sampled ahead."""
        learned = [] if first is None else [self._learn(first, bursts[0])]
        rest = bursts[len(learned) :]
        return learned + [self._learn(self._sample(steps), steps) for steps in rest]

    def _sample(self, steps: Array) -> Batch:
        sampling = cast(Sampling, self.demand.schedule)
        with self.phases("sample"):
            return self.buffer.sample(len(steps) * sampling.batch_size)

    def _learn(self, batch: Batch, steps: Array) -> Learned:
        self._batch = batch
        with self.phases("learn"):
            learned = self.agent.learn(batch, steps)
        if batch.serial is not None and learned.priorities is not None:
            with self.phases("sample"):
                cast(Prioritizing, self.buffer).prioritize(
                    batch.serial, np.ravel(learned.priorities)
                )
        return learned

    def _drain_is_due(self, step: Step) -> bool:
        draining = self.demand.schedule
        if not isinstance(draining, Draining):
            return False
        period_ended = draining.every is not None and self.steps % draining.every < len(step.action)
        full = self._room() < most_added_at_once(self.env.spec, self.demand)
        return len(self.buffer) > 0 and (step.day_ended or period_ended or full)

    def _room(self) -> int:
        return self.buffer.capacity - len(self.buffer)

    def get_state(self) -> State:
        """All but the buffer's, which is large and may be left out."""
        return {
            "steps": self.steps,
            "updates": self.updates,
            "updates_due": self.updates_due,
            "rows_left": self._rows_left,
            "dropped": self.buffer.dropped,
            "regret": self.regret and [self.regret.agent, self.regret.uniform],
            **prefixed("env", self.env.get_state()),
            **prefixed("agent", self.agent.get_state()),
        }

    def restore(self, state: State, buffer: Mapping[str, Any] | None) -> list[str]:
        """Returns a sentence for each thing that keeps it from going on exactly."""
        self.steps, self.updates = state["steps"], state["updates"]
        self.updates_due, self.buffer.dropped = state["updates_due"], state["dropped"]
        self._rows_left = state.get("rows_left", 0)
        self.regret = state["regret"] and Regret(*state["regret"])
        self.agent.set_state(section("agent", state))
        losses = []
        if buffer is not None:
            self.buffer.set_state(buffer)
        elif isinstance(sampling := self.demand.schedule, Sampling):
            # Learning from the first few transitions alone would undo what the agent knows.
            self.updates_due = sampling.due_by(self.steps + sampling.starts)
            if isinstance(self.buffer, Prioritizing):
                self.buffer.earlier_rows = self.steps
            losses.append(
                f"The buffer starts empty, and learning waits {sampling.starts:,} steps for it."
            )
        elif self.demand.schedule:
            losses.append("The buffer starts empty, so any rows that it held stay unlearned.")
        try:
            self.env.set_state(section("env", state))
        except NotRestoredError as error:
            self.buffer.cut_episodes()
            losses.append(str(error))
        return losses
