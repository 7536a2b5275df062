"""Turns a rollout into shuffled minibatches of lambda returns."""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from rlfw.agents.inputs import next_observation_of
from rlfw.agents.q.settings import PQNSettings
from rlfw.agents.rollouts import episode_ends, lambda_returns, shuffled_rows
from rlfw.core.specs import EnvSpec
from rlfw.core.types import Array, Batch, Observation


class RolloutEpochs:
    """Shuffles a rollout once for each epoch, with returns as its rewards and discounts of 0."""

    def __init__(self, settings: PQNSettings, env: EnvSpec) -> None:
        self._settings, self._env = settings, env

    def __call__(
        self,
        batch: Batch,
        steps: Array,
        q_values: Callable[[Observation], Array],
        rng: np.random.Generator,
    ) -> Iterator[tuple[Batch, Array]]:
        settings, env = self._settings, self._env
        whole = dataclasses.replace(
            batch,
            reward=self._returns(batch, q_values),
            discount=np.zeros(len(batch), np.float32),
            next_observation=None,
        )
        shape = env.num_envs if env.sequential else 1, settings.steps_in_sequence
        for _ in range(settings.epochs):
            rows, weight = shuffled_rows(len(batch), *shape, settings.batch_size, rng)
            epoch = whole.take(rows)
            epoch = dataclasses.replace(epoch, next_observation=epoch.observation, weight=weight)
            yield epoch, np.full(len(rows) // settings.batch_size, steps[-1])

    def _returns(self, batch: Batch, q_values: Callable[[Observation], Array]) -> Array:
        if not self._env.sequential:
            return batch.reward
        parts = np.array_split(np.arange(len(batch)), -(-len(batch) // self._settings.batch_size))
        reached = (next_observation_of(batch.take(slice(one[0], one[-1] + 1))) for one in parts)
        value = np.concatenate([q_values(one).max(axis=1) for one in reached])
        rollout = batch.time_major(self._env.num_envs)
        ended = episode_ends(rollout)
        value_t, decay = value.reshape(ended.shape), self._settings.trace_decay
        return lambda_returns(rollout.reward, rollout.discount, value_t, ended, decay).ravel()
