"""Bandits whose rows come from a labelled table: any table, Statlog and Mushroom."""

import logging
from typing import Self

import numpy as np

from rlfw.core.errors import UsageError
from rlfw.core.extensions import Description
from rlfw.core.seeding import generator
from rlfw.core.state import State
from rlfw.core.types import Array, Observation
from rlfw.envs.bandit.base import DailyBandit, Offer
from rlfw.envs.bandit.examples import Examples, read_labelled, read_mushroom, read_statlog
from rlfw.envs.bandit.table_settings import (
    ClassificationSettings,
    MushroomSettings,
    StatlogSettings,
    TableSettings,
)

_REPLAYED = "evaluation replays rows that training saw"
_MEAL, _POISONING = 5.0, -35.0

_log = logging.getLogger(__name__)


class _TableBandit(DailyBandit):
    def __init__(
        self, settings: TableSettings, seed: int, examples: Examples, task: str, length: int
    ) -> None:
        features, arms = len(examples.encoder.features), len(examples.arms)
        super().__init__(settings, seed, context_size=features, num_arms=arms, length=length)
        self._settings, self._examples, self._task = settings, examples, task
        self._warned = False

    def _observation(self, picked: Array) -> Observation:
        return Observation(self._examples.encoder.expand(self._examples.compact[picked]))

    def spawn(self, seed: int) -> Self:
        if not self._warned:
            self._warned = True
            _log.warning(
                f"In this env, {_REPLAYED}, so its return may flatter the policy. "
                "The run's normalized_regret scores each decision before it is learned from."
            )
        return super().spawn(seed)

    def describe(self) -> Description:
        encoder = self._examples.encoder
        return Description(
            protocol=f"{self._task}; {self._settings.describe_day()}; {_REPLAYED}",
            preprocessing={
                "steps": [
                    "Encode each of `columns` in order, giving `features` as float32.",
                    "A number becomes (value - mean) / deviation, or 0 if deviation is 0.",
                    "A boolean becomes 0 or 1, and a category one-hot over `categories`.",
                    "A missing cell becomes zeros. Where `missing` is true, add a 0/1 mark of it.",
                ],
                "columns": encoder.get_state()["columns"],
                "features": encoder.features,
            },
            actions=self._examples.arms,
        )

    def get_state(self) -> State:
        return super().get_state() | {"fingerprint": self._examples.fingerprint}

    def set_state(self, state: State) -> None:
        if state["fingerprint"] != self._examples.fingerprint:
            raise UsageError(
                f"The data in {self._settings.path} is not what this run was trained on. "
                "Give env.path the original file, or start a new run."
            )
        super().set_state(state)


class _Shuffled(_TableBandit):
    """Each row comes once, and its label's arm pays 1."""

    def __init__(self, settings: TableSettings, seed: int, examples: Examples, title: str) -> None:
        rows = len(examples.labels)
        task = f"{title}: {rows:,} shuffled rows, with reward 1 for the right label"
        self._rows = rows
        super().__init__(settings, seed, examples, task, length=rows)

    def _start(self, seed: int, row: int) -> None:
        super()._start(seed, row)
        self._order = generator(seed, "order").permutation(self._rows)

    def _offer(self, rows: int) -> Offer:
        picked = self._order[self._row : self._row + rows]
        rewards = np.zeros((rows, self.spec.num_actions))
        rewards[np.arange(rows), self._examples.labels[picked]] = 1
        return Offer(self._observation(picked), rewards, rewards)


class Classification(_Shuffled):
    def __init__(self, settings: ClassificationSettings, seed: int) -> None:
        super().__init__(settings, seed, read_labelled(settings), f"column {settings.label}")


class Statlog(_Shuffled):
    def __init__(self, settings: StatlogSettings, seed: int) -> None:
        super().__init__(settings, seed, read_statlog(settings), "Statlog (Shuttle)")


class Mushroom(_TableBandit):
    """Arm 0 passes and pays 0. Arm 1 eats: 5, or if it is poisonous 5 or -35 with equal chance."""

    def __init__(self, settings: MushroomSettings, seed: int) -> None:
        task = f"Mushroom: {settings.draws:,} draws with replacement"
        super().__init__(settings, seed, read_mushroom(settings), task, length=settings.draws)

    def _offer(self, rows: int) -> Offer:
        picked, unlucky = self._drawn(rows, self._draw)
        poisonous = self._examples.labels[picked] == 0
        expected, rewards = np.zeros((2, rows, 2))
        expected[:, 1] = np.where(poisonous, (_MEAL + _POISONING) / 2, _MEAL)
        rewards[:, 1] = np.where(poisonous & unlucky, _POISONING, _MEAL)
        return Offer(self._observation(picked), expected, rewards)

    def _draw(self, rng: np.random.Generator, count: int) -> tuple[Array, Array]:
        return rng.integers(len(self._examples.labels), size=count), rng.random(count) < 0.5
