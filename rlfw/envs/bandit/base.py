"""The base class of the bandit envs, which counts days and computes exact regret."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from rlfw.core.seeding import generator
from rlfw.core.specs import ArraySpec, Discrete, EnvSpec
from rlfw.core.state import State
from rlfw.core.types import Array, Decision, Episode, Observation, Regret, Step
from rlfw.envs.bandit.settings import BanditSettings

_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Rounds:
    """Rows to act on, with the rewards that are hidden from the agent."""

    observation: Observation
    expected: Array
    """`[rows, arms]`: each arm's mean reward."""
    rewards: Array
    """`[rows, arms]`: what each arm would pay."""


class DailyBandit(ABC):
    """A contextual bandit whose episodes are days.

    Row `i` depends on the seed and on `i` alone, so that all agents see the same rows.
    """

    def __init__(
        self,
        settings: BanditSettings,
        seed: int,
        *,
        context_size: int,
        num_arms: int,
        changing_arms: bool = False,
        arm_features: int = 0,
        length: int | None = None,
    ) -> None:
        self.spec = EnvSpec(
            observation=ArraySpec((context_size,)),
            action=Discrete(num_arms),
            num_envs=settings.num_envs,
            sequential=False,
            changing_arms=changing_arms,
            arm_features=arm_features,
            length=length,
        )
        self._day_size = settings.day_size
        self._start(seed, row=0)

    def _start(self, seed: int, row: int) -> None:
        self._rows_seed, self._row, self._day_score = seed, row, 0.0
        self._upcoming: Rounds | None = None
        self._block: tuple[int, tuple[Array, ...]] | None = None

    @abstractmethod
    def _generate(self, rows: int) -> Rounds:
        """Returns the next `rows` rows, from number `self._row` on. They lie within one day."""

    def _random_rows(
        self, rows: int, draw: Callable[[np.random.Generator, int], tuple[Array, ...]]
    ) -> list[Array]:
        """Returns the next `rows` rows of the random columns that `draw(rng, count)` makes."""
        first, start = divmod(self._row, _BLOCK_ROWS)
        blocks = []
        for number in range(first, (self._row + rows - 1) // _BLOCK_ROWS + 1):
            if self._block is None or self._block[0] != number:
                self._block = number, draw(generator(self._rows_seed, "rows", number), _BLOCK_ROWS)
            blocks.append(self._block[1])
        return [np.concatenate(parts)[start : start + rows] for parts in zip(*blocks, strict=True)]

    def _left_today(self) -> int:
        left = self._day_size - self._row % self._day_size
        return left if self.spec.length is None else min(left, self.spec.length - self._row)

    def upcoming(self) -> Rounds:
        """Returns the rows that `observe` shows, with their rewards."""
        if self._upcoming is None:
            if not self._left_today():
                raise IndexError(f"All {self.spec.length:,} rows have been played.")
            self._upcoming = self._generate(min(self.spec.num_envs, self._left_today()))
        return self._upcoming

    def observe(self) -> Observation:
        return self.upcoming().observation

    def step(self, decision: Decision) -> Step:
        rounds, rows = self.upcoming(), len(decision.action)
        if not 0 < rows <= len(rounds.observation):
            raise ValueError(f"{rows} actions came for {len(rounds.observation)} rows.")
        observation = rounds.observation.head(rows)
        arms = observation.arms
        if arms:
            column = arms.checked_columns(decision.action)
        else:
            column = decision.checked_action(self.spec.num_actions)
        reward = rounds.rewards[np.arange(rows), column].astype(np.float32)
        day = self._advance(reward)
        return Step(
            action=decision.action.astype(np.int32),
            propensity=decision.propensity_or_nan(),
            reward=reward,
            terminated=np.ones(rows, bool),
            truncated=np.zeros(rows, bool),
            next_observation=observation.values,
            episodes=(day,) if day else (),
            day_ended=day is not None,
            regret=_regret(rounds.expected[:rows], arms.available if arms else np.True_, column),
        )

    def _advance(self, reward: Array) -> Episode | None:
        """Moves past the rows that earned `reward`, and returns the day if that ends it."""
        ends = len(reward) == self._left_today()
        self._row += len(reward)
        self._day_score += float(reward.sum(dtype=np.float64))
        self._upcoming = None
        if not ends:
            return None
        day = Episode(self._day_score, (self._row - 1) % self._day_size + 1)
        self._day_score = 0.0
        return day

    def spawn(self, seed: int) -> Self:
        """Returns a copy at the start of today, with other rows. Finite data starts at day one."""
        other = copy.copy(self)
        other._start(seed, 0 if self.spec.length else self._row - self._row % self._day_size)
        return other

    def get_state(self) -> State:
        return {"rows_seed": self._rows_seed, "row": self._row, "day_score": self._day_score}

    def set_state(self, state: State) -> None:
        self._start(state["rows_seed"], state["row"])
        self._day_score = state["day_score"]

    def close(self) -> None:  # noqa: B027
        """Does nothing, since there is nothing to release."""


def _regret(expected: Array, available: Array | np.bool_, column: Array) -> Regret:
    best = expected.max(axis=1, where=available, initial=-np.inf)
    chosen = expected[np.arange(len(column)), column]
    uniform = expected.mean(axis=1, where=available)
    return Regret(float(np.sum(best - chosen)), float(np.sum(best - uniform)))
