"""The signs that a run is not learning, and the statistics that they are read from."""

import math
import statistics
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from rlfw.core.observers import Tick
from rlfw.core.protocols import AgentSettings
from rlfw.core.specs import EnvSpec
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
    value: float | None = None
    """A critic's latest mean value, for an agent that acts without Q-values."""

    def see(self, tick: Tick) -> None:
        actions, q = tick.greedy()
        self.steps += len(actions)
        self.q_sum += 0.0 if q is None else float(q.sum())
        for action in map(str, actions.tolist() if actions.ndim == 1 else ()):
            self.greedy[action] = self.greedy.get(action, 0) + 1
        for metrics in (learned.metrics for learned in tick.learned):
            self.value = float(metrics["value"]) if "value" in metrics else self.value
            if "td_error" in metrics or "loss" in metrics:
                root = math.sqrt(abs(metrics.get("loss", 0.0)))
                self.error_sum += float(metrics.get("td_error", root))
                self.errors += 1
        self.return_sum += sum(float(episode.score) for episode in tick.step.episodes)
        self.episodes += len(tick.step.episodes)
        if regret := tick.step.regret:
            self.regret += regret.agent
            self.uniform_regret += regret.uniform


LEAST_STEPS = 1_000
"""The fewest steps that a symptom is judged on."""
_PATIENCE = 5_000  # Steps.
_COLLAPSED_SHARE = 0.98
_FINE_REGRET, _UNLEARNED_REGRET = 0.5, 0.95  # Of the uniform policy's.
# Sound runs overshoot the bound for a while, since a maximum over noisy values is biased upward.
_OVERSHOOT = 1.5
# SAC's values also hold its entropy bonus, which no reward shows.
_CRITIC_OVERSHOOT = 10
_EXPLORE_MORE = {
    "entropy_weight": "raise agent.entropy_weight",
    "target_entropy": "raise agent.target_entropy or agent.learning_starts",
    "epsilon_steps": "raise agent.epsilon_steps, or for noisy nets agent.noise_scale",
}
"""The advice for an agent that has each setting."""
_LOW_ERROR = 0.25  # Of the size of the Q-values or the rewards.


@dataclass(frozen=True, kw_only=True)
class Case:
    """All that the symptoms are judged on."""

    env: EnvSpec
    agent: AgentSettings
    discount: float
    step: int
    settles_at: int
    """The step by which learning has begun and exploration has ended."""
    finished: bool
    lifetime: Lifetime
    recent: Window
    """The latest window if it has just reached `LEAST_STEPS`, and else an empty one."""
    settled: Window
    """A longer window that began after `settles_at` if it is complete, and else an empty one."""

    @property
    def largest_reward(self) -> float:
        return max(self.lifetime.highest_reward, -self.lifetime.lowest_reward)

    @property
    def explore_more(self) -> str:
        advice = (text for name, text in _EXPLORE_MORE.items() if hasattr(self.agent, name))
        return next(advice, "let the agent explore more")

    def beats_start(self, total: float, episodes: int) -> bool:
        """Whether a mean return is above that of the first episodes by three standard errors."""
        first = self.lifetime.first_returns
        if not episodes:
            return False
        error = statistics.pstdev(first) / math.sqrt(len(first))
        return total / episodes > statistics.fmean(first) + 3 * error


def no_reward(case: Case) -> str | None:
    steps = case.lifetime.steps
    if case.largest_reward or steps < (LEAST_STEPS if case.finished else _PATIENCE):
        return None
    advice = "Check the env's reward, or the column that it is read from."
    if case.env.sequential:
        advice = f"Check the env's reward. If it is only rare, {case.explore_more}."
    return f"No reward has reached the buffer in {steps:,} steps, so nothing is learned. {advice}"


def frozen_observations(case: Case) -> str | None:
    if case.lifetime.observations_change or case.lifetime.steps < LEAST_STEPS:
        return None
    return (
        f"The observations have never changed in {case.lifetime.steps:,} steps, so the agent has "
        "nothing to act on. Check what the env returns; debug.at=add prints what it gives."
    )


def collapsed_policy(case: Case) -> str | None:
    window = case.settled
    if not window.greedy or case.env.num_actions < 2:
        return None
    action, count = max(window.greedy.items(), key=lambda pair: pair[1])
    if count < _COLLAPSED_SHARE * window.steps:
        return None
    # One action may simply be the best one.
    if case.env.sequential:
        advice = f"Try another agent.learning_rate, or {case.explore_more}."
        if case.beats_start(window.return_sum, window.episodes):
            return None
    else:
        advice = "Let it explore more: raise agent.floor, or for dqn agent.epsilon_end."
        if window.regret <= _FINE_REGRET * window.uniform_regret:
            return None
    return (
        f"The policy has collapsed to one action: it preferred action {action} in "
        f"{count / window.steps:.0%} of the last {window.steps:,} steps. {advice}"
    )


def impossible_q_values(case: Case) -> str | None:
    if not (case.recent.steps and case.env.sequential):
        return None
    horizon: float = case.lifetime.longest_episode or case.step
    if case.discount < 1:
        horizon = 1 / (1 - case.discount)
    q, bound = case.recent.q_sum / case.recent.steps, case.largest_reward * horizon
    value = case.recent.value or 0.0
    if bound and abs(value) > _CRITIC_OVERSHOOT * bound:
        return (
            f"The critic's values have passed what the rewards allow: they average {value:,.4g}, "
            f"and rewards cannot add up to more than {bound:,.4g}. Set agent.layer_norm=true, or "
            "lower agent.learning_rate or agent.discount."
        )
    if abs(q) <= _OVERSHOOT * bound + 1:
        return None
    return (
        f"Q-values have passed what the rewards allow: they average {q:,.4g}, and rewards of up to "
        f"{case.largest_reward:.4g} cannot add up to more than {bound:,.4g}. Raise "
        "agent.target_every, or lower agent.learning_rate or agent.discount."
    )


def stalled_return(case: Case) -> str | None:
    life, window = case.lifetime, case.settled
    if case.step < max(3 * case.settles_at, case.settles_at + _PATIENCE):
        return None
    if not case.env.sequential:
        return _stalled_regret(case)
    if not window.errors or life.settled_episodes < LEAST_EPISODES:
        return None
    since_settled = life.settled_return_sum, life.settled_episodes
    if case.beats_start(*since_settled) or case.beats_start(window.return_sum, window.episodes):
        return None
    levels = (
        f"{life.settled_return_sum / life.settled_episodes:,.4g} since step {case.settles_at:,}, "
        f"and {statistics.fmean(life.first_returns):,.4g} at first."
    )
    if window.value is not None:
        return (
            f"The return stays at its starting level: {levels} Try another agent.learning_rate or "
            f"agent.discount, or {case.explore_more}."
        )
    flat = f"the return stays at its starting level, long after exploration has ended: {levels}"
    size = max(abs(window.q_sum) / window.steps, case.largest_reward)
    if window.error_sum / window.errors > _LOW_ERROR * size:
        advice = "Try another agent.learning_rate, and look at the buffer with rlfw inspect."
        return f"The errors stay large and {flat} {advice}"
    return (
        f"The loss is low, but {flat} The network fits targets that say too little. Check "
        "agent.discount and agent.target_every, and look at the buffer with rlfw inspect."
    )


def _stalled_regret(case: Case) -> str | None:
    window = case.settled
    if not window.uniform_regret or window.regret < _UNLEARNED_REGRET * window.uniform_regret:
        return None
    return (
        f"The reward stays at its starting level: in the last {window.steps:,} rows the regret was "
        f"{window.regret / window.uniform_regret:.0%} of a uniform policy's. Try a lower "
        "agent.alpha or another agent.learning_rate, and check that the contexts say something "
        "about the reward."
    )


SYMPTOMS: tuple[Callable[[Case], str | None], ...] = (
    no_reward,
    frozen_observations,
    collapsed_policy,
    impossible_q_values,
    stalled_return,
)
"""A function's name is its warning's code in `summary.json`."""
