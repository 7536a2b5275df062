"""Gymnasium envs with structured spaces, which raise at any action that they do not allow."""

import gymnasium
import numpy as np
from gymnasium import spaces

ACTIONS = {
    "discrete": spaces.Discrete(4),
    "multi": spaces.MultiDiscrete([2, 3], start=[-1, 5]),
    "box": spaces.Box(np.array([[0.1, -7.3]]), np.array([[0.3, 100.7]]), dtype=np.float64),
    "unbounded": spaces.Box(0, np.inf, (2,)),
    "dict": spaces.Dict(gas=spaces.Box(0, 1, ()), wheel=spaces.Box(-2, 2, (2,))),
    "mixed": spaces.Tuple((spaces.Discrete(2), spaces.Box(0, 1))),
}
PICTURES = {
    "front": spaces.Box(0, 255, (16, 16, 3), np.uint8),
    "Top view": spaces.Box(0, 255, (2, 20, 20), np.uint8),
    "gear": spaces.Discrete(3),
}


class Strict(gymnasium.Env):
    """Has episodes of five random observations. `masks` names the convention of its masks."""

    def __init__(self, actions="discrete", masks=None, pictures=False):
        self.action_space, self._masks = ACTIONS[actions], masks
        parts = {"speed": spaces.Box(-1000, 1000, (2,)), **(PICTURES if pictures else {})}
        self._counts = [4] if actions == "discrete" else [2, 3]
        if masks == "observation":
            parts["action_mask"] = spaces.MultiBinary(sum(self._counts))
        self.observation_space = spaces.Dict(parts)
        if masks == "method":
            self.action_masks = lambda: self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self._steps = 0
        return self._observed()

    def step(self, action):
        assert self.action_space.contains(action), action
        if self._masks not in (None, "late"):
            chosen = np.cumsum([0, *self._counts[:-1]]) + action - self.action_space.start
            assert self.mask[chosen].all(), "A masked action was taken."
        self._steps += 1
        observation, info = self._observed()
        return observation, float(self.np_random.random()), False, self._steps == 5, info

    def _observed(self):
        parts = (self.np_random.permutation(count) < count - 1 for count in self._counts)
        self.mask = np.concatenate(list(parts)).astype(np.int8)
        observation = self.observation_space.sample()
        if self._masks == "observation":
            observation["action_mask"] = self.mask
        in_info = self._masks == "info" or (self._masks == "late" and self._steps)
        return observation, {"action_mask": self.mask} if in_info else {}


gymnasium.register("Strict-v0", Strict)
