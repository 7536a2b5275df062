"""Random play, and a plain list of whole transitions to hold the buffers against."""

import numpy as np

from rlfw.core.specs import ArraySpec, EnvSpec
from rlfw.core.types import Transitions

FIELDS = (
    "observation",
    "action",
    "reward",
    "discount",
    "terminated",
    "truncated",
    "next_observation",
)


def spec_of(num_envs, stack):
    """Vectors if `stack` is 0."""
    observation = ArraySpec((stack, 6, 6), "uint8") if stack else ArraySpec((3,))
    return EnvSpec(observation=observation, num_actions=10**6, num_envs=num_envs, frames=stack > 0)


def play(spec, seed):
    """Endless steps. Each has an action of its own, by which its transition can be told."""
    rng = np.random.default_rng(seed)
    shape, rows = spec.observation.shape, spec.num_envs

    def moved_on(observation):
        if not spec.frames:
            return rng.random(shape, np.float32)
        # Blank frames repeat and compress; noise does neither.
        frame = rng.integers(rng.choice([1, 256]), size=shape[1:], dtype=np.uint8)
        return np.array([frame] * shape[0] if observation is None else [*observation[1:], frame])

    observations = [moved_on(None) for _ in range(rows)]
    for first in range(0, 10**6, rows):
        following = [moved_on(observation) for observation in observations]
        terminated, truncated, next_life = rng.random((3, rows)) < [[0.15], [0.1], [0.5]]
        yield Transitions(
            observation=np.array(observations),
            action=np.arange(first, first + rows),
            reward=rng.integers(-3, 4, rows).astype(np.float32),
            terminated=terminated,
            truncated=truncated,
            next_observation=np.array(following),
        )
        reset = truncated | (terminated & ~next_life)
        observations = [moved_on(None) if reset[row] else following[row] for row in range(rows)]


def rows_of(transitions):
    present = [name for name in FIELDS if hasattr(transitions, name)]
    return [
        {name: getattr(transitions, name)[row].tolist() for name in present}
        for row in range(len(transitions))
    ]


class NaiveBuffer:
    def __init__(self, capacity, num_envs, n_step, discount):
        self.capacity, self.n_step, self.discount = capacity, n_step, discount
        self.items, self.dropped = [], 0
        self.waiting = [[] for _ in range(num_envs)]

    def add(self, transitions):
        ready = []
        for steps, step in zip(self.waiting, rows_of(transitions), strict=True):
            steps.append(step)
            while steps and (len(steps) == self.n_step or step["terminated"] or step["truncated"]):
                ready.append(self.joined(steps))
                del steps[0]
        self.items += sorted(ready, key=lambda item: item["action"])
        self.dropped += max(0, len(self.items) - self.capacity)
        self.items = self.items[-self.capacity :]

    def joined(self, steps):
        return steps[-1] | {
            "observation": steps[0]["observation"],
            "action": steps[0]["action"],
            "reward": sum(self.discount**k * step["reward"] for k, step in enumerate(steps)),
            "discount": 0.0 if steps[-1]["terminated"] else self.discount ** len(steps),
        }

    def take(self, count):
        taken, self.items = self.items[:count], self.items[count:]
        return taken

    def clear(self):
        self.items, self.waiting = [], [[] for _ in self.waiting]
