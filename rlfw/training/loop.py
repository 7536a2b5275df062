"""The one training loop. It knows no env, buffer or agent by name.

When the agent learns, and from what, is the schedule's to decide: see `schedules.py`. It may
sample and learn on a second thread, which `prefetch` and `learning_meanwhile` let it do at fixed
points. Metrics, evaluation and checkpoints are observers of the ticks: see `core/observers.py`.
"""

from collections.abc import Generator

from rlfw.core.observers import Tick
from rlfw.core.protocols import Agent, Buffer, Env
from rlfw.core.types import Transitions
from rlfw.training.episodes import EpisodeTracker
from rlfw.training.schedules import Schedule


class Loop:
    """Acts, steps, stores, and learns when that is due. A run can be saved between two ticks."""

    def __init__(self, env: Env, buffer: Buffer, agent: Agent, schedule: Schedule) -> None:
        self.env, self.buffer, self.agent, self.schedule = env, buffer, agent, schedule
        self.episodes = EpisodeTracker(env.spec)
        self.steps = 0
        """Agent steps, summed over envs."""

    def run(self, until: int) -> Generator[Tick, None, None]:
        """Trains up to step `until`. Envs that step together stop at a multiple of their number."""
        env, buffer, agent, schedule = self.env, self.buffer, self.agent, self.schedule
        with schedule:
            while self.steps < until:
                observation = schedule.limit_rows(env.observe(), until - self.steps)
                observation = self.episodes.annotate(observation)

                schedule.prefetch(self.steps + len(observation))
                decision = agent.act(observation, self.steps)
                with schedule.learning_meanwhile():
                    step = env.step(decision)

                buffer.add(Transitions.of(observation, decision, step))
                self.episodes.advance(step, decision.policy_state)
                self.steps += len(observation)

                learned, last_batch = schedule.learn_if_due(observation, step, self.steps)
                yield Tick(observation, decision, step, learned, last_batch)
