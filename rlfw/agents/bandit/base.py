"""The base class of the bandit agents: it scores arms, draws actions and counts days."""

from __future__ import annotations

import contextlib
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from rlfw.agents.bandit.blas import one_blas_thread
from rlfw.agents.bandit.exploration import ActionSet
from rlfw.agents.bandit.settings import BanditAgentSettings
from rlfw.agents.drawing import draw
from rlfw.core.errors import TrainingError
from rlfw.core.protocols import Policy
from rlfw.core.seeding import derive_seed, generator
from rlfw.core.specs import EnvSpec
from rlfw.core.state import State, prefixed, section
from rlfw.core.types import Arms, Array, Batch, Decision, Learned, Observation

if TYPE_CHECKING:
    import tensorflow as tf

# Rows are scored in chunks, so that no array has more entries than this.
_CHUNK_ENTRIES = 2**20
# The id in a slot that no arm has.
_FREE = np.iinfo(np.int64).min


class ArmSlots:
    """Maps arm ids to a fixed number of slots, which index the per-arm parameters.

    An arm gets a slot with its first row, and the least recently used arm is evicted. The slot
    numbered `capacity` stands for every arm that has none, and must stay at the prior.
    """

    def __init__(self, capacity: int, *, fixed: bool) -> None:
        """With `fixed`, each arm has the slot of its own number."""
        self.capacity = capacity
        self._ids = np.arange(capacity) if fixed else np.full(capacity, _FREE)
        self._last_row = np.full(capacity, -1)

    def find(
        self, ids: Array, xp: ModuleType = np, search: Callable[..., Array] = np.searchsorted
    ) -> Array:
        """Returns the slot of each id, or `capacity` for an arm that has none."""
        order = np.argsort(self._ids)
        place = xp.minimum(search(self._ids[order], ids), self.capacity - 1)
        found = xp.equal(xp.take(self._ids[order], place), ids)
        slots: Array = xp.where(found, xp.take(order, place), np.int64(self.capacity))
        return slots

    def admit(self, action: Array, first_row: int) -> Array:
        """Gives a slot to each arm in `action`, and returns the slots that have a new arm."""
        ids, from_end = np.unique(action[::-1], return_index=True)
        latest = np.argsort(from_end)[: self.capacity]
        ids, last_row = ids[latest], first_row + len(action) - 1 - from_end[latest]
        slots = self.find(ids)
        new = slots == self.capacity
        idle = np.setdiff1d(np.arange(self.capacity), slots)
        slots[new] = idle[np.argsort(self._last_row[idle], kind="stable")[: new.sum()]]
        self._ids[slots], self._last_row[slots] = ids, last_row
        reused: Array = slots[new]
        return reused

    def get_state(self) -> State:
        return {"ids": self._ids.copy(), "last_row": self._last_row.copy()}

    def set_state(self, state: State) -> None:
        self._ids[:], self._last_row[:] = state["ids"], state["last_row"]


class Rows(NamedTuple):
    """Logged decisions with their rewards, by column."""

    context: Array
    action: Array
    arm_features: Array
    reward: Array

    def take(self, index: Array | slice) -> Rows:
        return Rows(*(column[index] for column in self))


class ScoringInput(NamedTuple):
    """Contexts `[rows, size]` to score against arms, given by slot and as `[arms, features]`."""

    contexts: Array
    slots: Array
    arm_features: Array
    action_set: ActionSet


class BanditAgent(ABC):
    """A contextual bandit agent. A subclass supplies the model and the exploration rule.

    Probabilities are computed, floored and then drawn from, so each propensity is exact.
    """

    _rounding: ClassVar[float] = 1e-13
    """The relative difference below which two arms' scores count as tied."""

    def __init__(self, settings: BanditAgentSettings, env: EnvSpec, seed: int, width: int) -> None:
        """`width` is the number of array entries that scoring needs for one row and one arm."""
        self._floor, self._env, self._width = settings.floor, env, width
        self._context_size = math.prod(env.observation_array.shape)
        self._slots = ArmSlots(settings.slots(env), fixed=not env.changing_arms)
        self._acting_rng = generator(seed, "acting")
        self._days_ended = 0
        self.rows_learned = 0
        self._posterior_seed = derive_seed(seed, "posterior")

    @abstractmethod
    def _predict(self, inputs: ScoringInput) -> tuple[Array, Array]:
        """Returns the predicted rewards and the probabilities, each `[rows, arms]`.

        It must compute with `inputs.action_set.xp`, so that it can be exported.
        """

    @abstractmethod
    def _update(self, rows: Rows, reused: Array, days: int) -> Learned:
        """Learns `rows`, which come `days` after the last. The slots `reused` have new arms."""

    @abstractmethod
    def _model_state(self) -> State: ...

    @abstractmethod
    def _set_model_state(self, state: State) -> None: ...

    def act(self, observation: Observation, step: int) -> Decision:
        return self._decide(self._acting_rng, observation)

    def policy(self, seed: int) -> Policy:
        """Returns the policy that would be served, which explores as it does in training."""
        return functools.partial(self._decide, generator(seed, "acting"))

    def scores(self, observation: Observation) -> Array:
        """The predicted rewards, `[rows, arms]`."""
        return self._score(observation)[0]

    def _decide(self, rng: np.random.Generator, observation: Observation) -> Decision:
        scores, probabilities = self._score(observation)
        return draw(probabilities, rng, observation.arms.ids if observation.arms else None, scores)

    def _score(self, observation: Observation) -> tuple[Array, Array]:
        contexts = self._flat(observation.values)
        arms = observation.arms or Arms(
            ids=np.arange(self._env.num_actions),
            available=np.ones((len(contexts), self._env.num_actions), bool),
        )
        features = arms.features if self._env.arm_features else np.empty((len(arms.ids), 0))
        if features is None or features.shape != (len(arms.ids), self._env.arm_features):
            raise ValueError(f"Each arm must come with {self._env.arm_features} features.")
        if not arms.available.any(axis=1).all():
            raise ValueError("Each row must have an available arm.")
        _check_finite(context=contexts, arm_features=features)
        slots = self._slots.find(arms.ids)
        entries_per_pair = self._entries_per_pair(len(arms.ids), len(contexts))
        step = _CHUNK_ENTRIES // len(arms.ids) // entries_per_pair + 1
        chunks = []
        # For one row, setting the limit would take as long as the scoring.
        with one_blas_thread() if len(contexts) > 1 else contextlib.nullcontext():
            for start in range(0, max(1, len(contexts)), step):
                rows = slice(start, start + step)
                action_set = ActionSet(arms.ids, arms.available[rows], np, self._rounding)
                inputs = ScoringInput(contexts[rows], slots, features, action_set)
                chunks.append(self._predict_with_floor(inputs))
        scores, probabilities = (np.concatenate(parts) for parts in zip(*chunks, strict=True))
        if not (np.isfinite(scores).all() and np.isfinite(probabilities).all()):
            raise TrainingError("The agent's scores are not finite. Lower its learning rate.")
        return scores, probabilities

    def _entries_per_pair(self, arms: int, rows: int) -> int:
        return self._width

    def _predict_with_floor(self, inputs: ScoringInput) -> tuple[Array, Array]:
        scores, probabilities = self._predict(inputs)
        floor = self._floor if self.rows_learned else 1.0  # Uniform until something is learned.
        return scores, inputs.action_set.mix_uniform(probabilities, floor)

    def serve(
        self,
        observation: tf.Tensor,
        arm_ids: tf.Tensor | None = None,
        available: tf.Tensor | None = None,
        arm_features: tf.Tensor | None = None,
    ) -> Mapping[str, tf.Tensor]:
        """Computes `act` in TensorFlow ops, for an export."""
        import tensorflow as tf  # The linear agents work without it.

        xp = tf.experimental.numpy
        contexts = tf.reshape(observation, (-1, self._context_size))
        ids = tf.range(self._env.num_actions, dtype=tf.int64) if arm_ids is None else arm_ids
        if available is None:
            available = tf.ones((tf.shape(contexts)[0], self._env.num_actions), bool)
        if arm_features is None:
            arm_features = tf.zeros((tf.size(ids), 0))
        slots = self._slots.find(ids, xp, tf.searchsorted)
        action_set = ActionSet(ids, available, xp, self._rounding)
        inputs = ScoringInput(contexts, slots, arm_features, action_set)
        scores, probabilities = self._predict_with_floor(inputs)
        best = tf.gather(ids, tf.argmax(tf.where(available, scores, -np.inf), axis=1))
        # Two servers must not draw alike, and a process with op determinism refuses unseeded ops.
        seed = tf.raw_ops.NonDeterministicInts(shape=[2])
        point = tf.random.stateless_uniform([tf.shape(contexts)[0], 1], seed, dtype=tf.float64)
        cumulative = tf.cumsum(probabilities, axis=1)
        column = tf.argmax((cumulative >= point * cumulative[:, -1:]) & (probabilities > 0), axis=1)
        return {
            "action": tf.gather(ids, column),
            "propensity": tf.gather(probabilities, column, batch_dims=1),
            "greedy_action": best,
            "probabilities": probabilities,
            "scores": scores,
        }

    def learn(self, batch: Batch, steps: Array) -> Learned:
        features = batch.arm_features if self._env.arm_features else np.empty((len(batch), 0))
        if features is None:
            raise ValueError("The batch lacks the features of the arms that were taken.")
        rows = Rows(self._flat(batch.observation), batch.action, features, batch.reward)
        _check_finite(context=rows.context, arm_features=features, reward=rows.reward)
        if not len(batch):
            return Learned(updates=0)
        if not self._env.changing_arms:
            Decision(np.unique(rows.action)).checked_action(self._env.num_actions)
        self._check_rewards(rows.reward)
        reused = self._slots.admit(rows.action, self.rows_learned)
        with one_blas_thread():
            learned = self._update(rows, reused, self._days_ended)
        self._days_ended = 0
        self.rows_learned += len(batch)
        self._posterior_seed = derive_seed(self._posterior_seed, "next")
        return learned

    def _check_rewards(self, reward: Array) -> None:  # noqa: B027
        """Raises `TrainingError` for rewards that cannot be learned, before anything changes."""

    def end_day(self) -> None:
        self._days_ended += 1

    def _flat(self, values: Array) -> Array:
        return np.reshape(values, (len(values), self._context_size))

    def get_state(self) -> State:
        return {
            **self._model_state(),
            **prefixed("slots", self._slots.get_state()),
            "rows_learned": self.rows_learned,
            "days_ended": self._days_ended,
            "posterior_seed": self._posterior_seed,
            "acting_rng": self._acting_rng.bit_generator.state,
        }

    def set_state(self, state: State) -> None:
        with one_blas_thread():
            self._set_model_state(state)
        self._slots.set_state(section("slots", state))
        self.rows_learned, self._days_ended = state["rows_learned"], state["days_ended"]
        self._posterior_seed = state["posterior_seed"]
        self._acting_rng.bit_generator.state = state["acting_rng"]


def _check_finite(**columns: Any) -> None:
    for name, values in columns.items():
        if not (finite := np.isfinite(values)).all():
            raise TrainingError(f"The env gave {values[~finite][0]} in a row's {name}.")
