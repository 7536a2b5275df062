"""What a run has shown so far, kept in a few numbers for the symptoms to be read from."""

import math
import zlib
from dataclasses import dataclass, field

import numpy as np

from rlfw.core.observers import Tick
from rlfw.core.types import Array, flat_rows

LEAST_EPISODES = 20
_FIRST_PER_ENV = 2  # More, since among parallel envs the short episodes end first.


@dataclass
class Lifetime:
    """The evidence over the whole run."""

    steps: int = 0
    lowest_reward: float = 0.0
    highest_reward: float = 0.0
    observations_change: bool = False
    first_context: int | None = None
    """The checksum of the first observation."""
    first_returns: list[float] = field(default_factory=list)
    longest_episode: int = 0
    settled_episodes: int = 0
    """The episodes that ended after exploration had."""
    settled_return_sum: float = 0.0

    def see(self, tick: Tick, *, sequential: bool, settled: bool) -> None:
        step = tick.step
        self.steps += len(step.reward)
        self.lowest_reward = min(self.lowest_reward, float(step.reward.min()))
        self.highest_reward = max(self.highest_reward, float(step.reward.max()))
        if not self.observations_change:
            values, ended = flat_rows(tick.observation.values), step.terminated | step.truncated
            single_steps = not sequential or (self.longest_episode < 2 and bool(ended.all()))
            self.observations_change = (
                sequential and not np.array_equal(values, flat_rows(step.next_observation))
            ) or (single_steps and self._contexts_differ(values))
        first = LEAST_EPISODES + _FIRST_PER_ENV * len(step.reward) * sequential
        for episode in step.episodes:
            self.longest_episode = max(self.longest_episode, int(episode.length))
            if len(self.first_returns) < first:
                self.first_returns.append(float(episode.score))
            elif settled:
                self.settled_episodes += 1
                self.settled_return_sum += float(episode.score)

    def _contexts_differ(self, contexts: Array) -> bool:
        if not contexts.size:  # A bandit without contexts has nothing that could change.
            return True
        checksum = zlib.crc32(contexts[0].tobytes())
        if self.first_context is None:
            self.first_context = checksum
        return checksum != self.first_context or bool((contexts != contexts[0]).any())


@dataclass
class Window:
    """The evidence over the latest stretch of steps in which the agent was learning."""

    steps: int = 0
    q_sum: float = 0.0
    greedy: dict[str, int] = field(default_factory=dict)
    """How often each discrete action was the best one."""
    error_sum: float = 0.0
    errors: int = 0
    return_sum: float = 0.0
    episodes: int = 0
    regret: float = 0.0
    uniform_regret: float = 0.0

    def see(self, tick: Tick) -> None:
        actions, q = tick.greedy()
        self.steps += len(actions)
        self.q_sum += 0.0 if q is None else float(q.sum())
        for action in map(str, actions.tolist() if actions.ndim == 1 else ()):
            self.greedy[action] = self.greedy.get(action, 0) + 1
        for metrics in (learned.metrics for learned in tick.learned):
            if "td_error" in metrics or "loss" in metrics:
                root = math.sqrt(abs(metrics.get("loss", 0.0)))
                self.error_sum += float(metrics.get("td_error", root))
                self.errors += 1
        self.return_sum += sum(float(episode.score) for episode in tick.step.episodes)
        self.episodes += len(tick.step.episodes)
        if regret := tick.step.regret:
            self.regret += regret.agent
            self.uniform_regret += regret.uniform
