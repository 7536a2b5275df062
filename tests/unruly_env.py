"""CartPole, but it can dawdle or break on demand. Neither changes what is learned."""

import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
from gymnasium.envs.classic_control import CartPoleEnv

_FAULTS = {
    "raise": lambda: 1 / 0,
    "exit": lambda: sys.exit(0),
    "vanish": lambda: os._exit(0),
    "segfault": lambda: signal.raise_signal(signal.SIGSEGV),
    "kill": lambda: signal.raise_signal(signal.SIGKILL),
}


class Unruly(CartPoleEnv):
    """While the working folder has a file named `dawdle`, it is too slow ever to finish."""

    def __init__(self, fault=None):
        super().__init__()
        self._fault, self._steps = fault, 0

    def step(self, action):
        self._steps += 1
        if self._steps > 30:
            if self._fault and not Path("mended").exists():
                _FAULTS[self._fault]()
            if Path("dawdle").exists():
                time.sleep(0.5)
        return super().step(action)


gymnasium.register("Unruly-v0", Unruly, max_episode_steps=50)
