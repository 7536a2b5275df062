"""CartPole, with one planted bug."""

import mmap

import gymnasium
import tensorflow as tf
from gymnasium.envs.classic_control import CartPoleEnv


class Broken(CartPoleEnv):
    def __init__(self, bug):
        super().__init__()
        self._bug, self._steps, self._kept = bug, 0, []
        self._double = tf.function(lambda number: 2 * number)

    def reset(self, **options):
        observation, info = super().reset(**options)
        self._first = observation
        return observation * (self._bug != "frozen"), info

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self._steps += 1
        if self._bug == "one_step":
            return self._first, reward, True, False, {}
        if self._bug == "python_argument" and self._steps % 200 == 0:
            self._double(self._steps)
        if self._bug == "new_function" and self._steps % 200 == 0:
            tf.function(lambda: tf.zeros([]))()
        if self._bug == "leak" and self._steps % 100 == 0:
            # Mapped, since the heap may have that much to spare.
            self._kept.append(mmap.mmap(-1, 5 * 10**6))
            self._kept[-1].write(bytes(5 * 10**6))
        return observation * (self._bug != "frozen"), reward * (self._bug != "unpaid"), *rest


gymnasium.register("Broken-v0", Broken, max_episode_steps=500)
