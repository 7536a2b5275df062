"""What agents that learn from rollouts share: lambda returns, and shuffled sequences."""

import numpy as np

from rlfw.core.types import Array, Batch


def lambda_returns(
    reward_t: Array, discount_t: Array, value_t: Array, ended_t: Array, trace_decay: float
) -> Array:
    """The lambda returns of `[time, envs]`, where `value_t` is the next observation's value.

    At an episode's end, and at the rollout's, the return has only that value to go on. With the
    best action's value this is Peng's Q(lambda). Less a state's value, it is GAE's advantage.
    """
    returns, later = np.empty_like(value_t), value_t[-1]
    for time in reversed(range(len(returns))):
        decay = np.where(ended_t[time], 0, trace_decay)
        mixed = value_t[time] + decay * (later - value_t[time])
        returns[time] = later = reward_t[time] + discount_t[time] * mixed
    return returns


def episode_ends(rollout: Batch) -> Array:
    """Whether each row of `[time, envs]` is followed by another episode's."""
    ended: Array = rollout.terminated | rollout.truncated
    if rollout.first is not None:
        # An episode that a resume could not restore is neither terminated nor truncated.
        ended[:-1] |= rollout.first[1:]
    return ended


def shuffled_rows(
    count: int, num_envs: int, length: int, batch_size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Cuts a rollout of `count` rows into sequences, and deals them out to minibatches.

    Returns the rows of one epoch, and their weights. Each minibatch is `[length, sequences]`,
    flattened. Rows of weight 0 fill the last sequences and the last minibatch.
    """
    chunks = -(-count // (num_envs * length))
    table = np.arange(chunks * length * num_envs).reshape(chunks, length, num_envs)
    sequences = table.swapaxes(1, 2).reshape(-1, length)
    each = batch_size // length
    order = np.resize(rng.permutation(len(sequences)), -(-len(sequences) // each) * each)
    rows = sequences[order]
    real = (rows < count) & (np.arange(len(order)) < len(sequences))[:, None]

    def by_minibatch(table: Array) -> Array:
        return table.reshape(-1, each, length).swapaxes(1, 2).ravel()

    return by_minibatch(np.minimum(rows, count - 1)), by_minibatch(real).astype(np.float32)
