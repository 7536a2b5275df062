"""A synthetic contextual bandit whose expected rewards, and so its regret, are known exactly."""

import copy
from typing import NamedTuple

import numpy as np

from rlfw.core.extensions import Description
from rlfw.core.seeding import generator
from rlfw.core.specs import ArraySpec, EnvSpec
from rlfw.core.state import State
from rlfw.core.types import Array, Decision, Episode, Observation, Regret, Step
from rlfw.envs.settings import SyntheticBanditSettings

_BLOCK_ROWS = 1024


class _Block(NamedTuple):
    number: int
    contexts: Array
    noise: Array


class SyntheticBandit:
    """Each arm projects the context on a unit vector of its own, giving a standard normal `z`.

    Its expected reward is `z` if linear. If not, it is `(z * z - 1) / sqrt(2)`, which has the same
    mean and variance but no correlation with any linear function of the context.

    Row `i` depends on the seed and on `i` alone, so all agents and day sizes meet the same rows.
    """

    def __init__(self, settings: SyntheticBanditSettings, seed: int) -> None:
        self._settings = settings
        self.spec = EnvSpec(
            observation=ArraySpec((settings.context_size,)),
            num_actions=settings.num_arms,
            num_envs=settings.num_envs,
            sequential=False,
        )
        self._weights = _arm_weights(settings, generator(seed, "arms"))
        self._start(seed, row=0)

    def _start(self, seed: int, row: int) -> None:
        self._seed, self._row = seed, row
        self._day_rows, self._day_score = 0, 0.0
        self._block: _Block | None = None

    def observe(self) -> Observation:
        return Observation(self._upcoming(self._rows_on_offer())[0])

    def step(self, decision: Decision) -> Step:
        action = decision.checked_action(self.spec.num_actions)
        rows = len(action)
        if not 0 < rows <= self._rows_on_offer():
            raise ValueError(f"{rows} actions came for {self._rows_on_offer()} rows.")
        contexts, noise = self._upcoming(rows)
        expected = self._expected_rewards(contexts)
        chosen, best = expected[np.arange(rows), action], expected.max(axis=1)
        reward = (chosen + self._settings.noise * noise).astype(np.float32)
        day = self._advance(reward)
        return Step(
            action=action,
            propensity=decision.propensity_or_nan(),
            reward=reward,
            terminated=np.ones(rows, bool),
            truncated=np.zeros(rows, bool),
            next_observation=contexts,
            episodes=(day,) if day else (),
            day_ended=day is not None,
            regret=Regret(
                float(np.sum(best - chosen)), float(np.sum(best - expected.mean(axis=1)))
            ),
        )

    def _advance(self, reward: Array) -> Episode | None:
        """Moves past the rows that earned `reward`, and returns the day if that ends it."""
        self._row += len(reward)
        self._day_rows += len(reward)
        self._day_score += float(reward.sum(dtype=np.float64))
        if self._day_rows < self._settings.day_size:
            return None
        day = Episode(self._day_score, self._day_rows)
        self._day_rows, self._day_score = 0, 0.0
        return day

    def _rows_on_offer(self) -> int:
        return min(self._settings.num_envs, self._settings.day_size - self._day_rows)

    def _upcoming(self, rows: int) -> tuple[Array, Array]:
        """The contexts and the noise of the next `rows` rows."""
        first, start = divmod(self._row, _BLOCK_ROWS)
        last = (self._row + rows - 1) // _BLOCK_ROWS
        blocks = [self._draw_block(number) for number in range(first, last + 1)]
        return (
            np.concatenate([block.contexts for block in blocks])[start : start + rows],
            np.concatenate([block.noise for block in blocks])[start : start + rows],
        )

    def _draw_block(self, number: int) -> _Block:
        if self._block is None or self._block.number != number:
            rng = generator(self._seed, "rows", number)
            contexts = rng.standard_normal((_BLOCK_ROWS, self._settings.context_size), np.float32)
            self._block = _Block(number, contexts, rng.standard_normal(_BLOCK_ROWS))
        return self._block

    def _expected_rewards(self, contexts: Array) -> Array:
        """`[rows, arms]`, for the next rows."""
        angle = self._settings.drift / 1000 * (self._row + np.arange(len(contexts)))[:, None]
        start, sideways = contexts @ self._weights
        z: Array = np.cos(angle) * start + np.sin(angle) * sideways
        return z if self._settings.rewards == "linear" else (z * z - 1) / 2**0.5

    def spawn(self, seed: int) -> "SyntheticBandit":
        """The same arms, as far as they have drifted, with rows of its own."""
        other = copy.copy(self)
        other._start(seed, self._row)
        return other

    def describe(self) -> Description:
        settings = self._settings
        return Description(
            protocol=f"a synthetic bandit with {settings.num_arms} arms and {settings.rewards} "
            f"rewards; an episode is a day of {settings.day_size:,} rows",
            preprocessing={"steps": ["Pass the context as it is, as float32."]},
        )

    def get_state(self) -> State:
        return {
            "weights": self._weights,
            "rows_seed": self._seed,
            "row": self._row,
            "day_rows": self._day_rows,
            "day_score": self._day_score,
        }

    def set_state(self, state: State) -> None:
        self._weights = state["weights"]
        self._start(state["rows_seed"], state["row"])
        self._day_rows, self._day_score = state["day_rows"], state["day_score"]

    def close(self) -> None:
        """There is nothing to release."""


def _arm_weights(settings: SyntheticBanditSettings, rng: np.random.Generator) -> Array:
    """`[2, context, arms]`: each arm's unit vector, and the one at right angles it drifts to."""
    start, sideways = rng.standard_normal((2, settings.context_size, settings.num_arms))
    start /= np.linalg.norm(start, axis=0)
    sideways -= start * np.sum(start * sideways, axis=0)
    # A context of one feature has no second direction: there the weight swings through zero.
    sideways /= np.maximum(np.linalg.norm(sideways, axis=0), 1e-6)
    return np.array([start, sideways])
