"""Registers `CartPoleNoVelocity-v1`, a small task that cannot be solved without a memory."""

from typing import Any

import gymnasium
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TransformObservation

from rlfw.envs.gym.making import AnyEnv

_POSITIONS = [0, 2]  # The cart's place and the pole's angle.


def _make(**arguments: Any) -> AnyEnv:
    env = CartPoleEnv(**arguments)
    high = env.observation_space.high[_POSITIONS]  # type: ignore[attr-defined]
    return TransformObservation(env, lambda state: state[_POSITIONS], spaces.Box(-high, high))


gymnasium.register("CartPoleNoVelocity-v1", _make, max_episode_steps=500)
