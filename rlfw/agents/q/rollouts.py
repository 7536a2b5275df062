"""Turns a rollout into shuffled minibatches of lambda returns."""

from collections.abc import Callable, Iterator

import numpy as np

from rlfw.agents.q.settings import PQNSettings
from rlfw.core.specs import EnvSpec
from rlfw.core.types import Array, Batch


def lambda_returns(
    reward_t: Array, discount_t: Array, value_t: Array, ended_t: Array, trace_decay: float
) -> Array:
    """Peng's Q(lambda), over `[time, envs]`. `value_t` is the best next action's value.

    At an episode's end, and at the rollout's, the return has only that value to go on.
    """
    returns, later = np.empty_like(value_t), value_t[-1]
    for time in reversed(range(len(returns))):
        decay = np.where(ended_t[time], 0, trace_decay)
        mixed = value_t[time] + decay * (later - value_t[time])
        returns[time] = later = reward_t[time] + discount_t[time] * mixed
    return returns


class RolloutEpochs:
    """Shuffles a rollout once for each epoch, with returns as its rewards and discounts of 0."""

    def __init__(self, settings: PQNSettings, env: EnvSpec) -> None:
        self._settings, self._env = settings, env

    def __call__(
        self,
        batch: Batch,
        steps: Array,
        q_values: Callable[[Array], Array],
        rng: np.random.Generator,
    ) -> Iterator[tuple[Batch, Array]]:
        size, count = self._settings.batch_size, len(batch)
        returns = self._returns(batch, q_values)
        updates = -(-count // size)
        # Rows of weight 0 fill the last minibatch.
        weight = (np.arange(updates * size) < count).astype(np.float32)
        for _ in range(self._settings.epochs):
            rows = np.resize(rng.permutation(count), updates * size)
            observation = batch.observation[rows]
            shuffled = Batch(
                observation=observation,
                action=batch.action[rows],
                reward=returns[rows],
                discount=np.zeros_like(weight),
                terminated=np.ones(len(rows), bool),
                truncated=np.zeros(len(rows), bool),
                next_observation=observation,
                weight=weight,
            )
            yield shuffled, np.full(updates, steps[-1])

    def _returns(self, batch: Batch, q_values: Callable[[Array], Array]) -> Array:
        if not self._env.sequential:
            return batch.reward
        parts = np.array_split(batch.next_observation, -(-len(batch) // self._settings.batch_size))
        value = np.concatenate([q_values(part).max(axis=1) for part in parts])
        rollout = batch.time_major(self._env.num_envs)
        ended = rollout.terminated | rollout.truncated
        if rollout.first is not None:
            # An episode that a resume could not restore is neither terminated nor truncated.
            ended[:-1] |= rollout.first[1:]
        value_t, decay = value.reshape(ended.shape), self._settings.trace_decay
        return lambda_returns(rollout.reward, rollout.discount, value_t, ended, decay).ravel()
