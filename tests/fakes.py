"""Small stand-ins for envs and agents, and what several test files share."""

import json
import os
import subprocess
import sys
from dataclasses import fields, is_dataclass

import numpy as np

from rlfw.agents.q.settings import DQNSettings
from rlfw.buffers.deque import DequeBuffer
from rlfw.buffers.fifo import FifoBuffer
from rlfw.buffers.prioritized import PrioritizedBuffer
from rlfw.buffers.settings import PrioritizedSettings, RecordBufferSettings
from rlfw.buffers.uniform import UniformBuffer
from rlfw.core.specs import ArraySpec, Demand, EnvSpec
from rlfw.core.types import Batch, Decision, Episode, Learned
from rlfw.envs.lockstep import LocalEnvs, Lockstep, Outcome

BUFFERS = {"uniform": UniformBuffer, "fifo": FifoBuffer, "deque": DequeBuffer}
BUFFERS["prioritized"] = PrioritizedBuffer
TINY_DQN = [
    "agent.hidden_units=[8]",
    "agent.batch_size=4",
    "agent.learning_starts=16",
    "agent.train_every=8",
    "agent.updates_per_round=1",
    "agent.target_every=32",
    "buffer.capacity=64",
]
TINY_PQN = [
    "agent.hidden_units=[8]",
    "agent.batch_size=6",
    "agent.train_every=16",
    "agent.epochs=2",
]
TINY_SAC = [one for one in TINY_DQN if "target_every" not in one]
TINY_ATARI = ["env.num_envs=2", "env.frame_size=36", "env.max_frames=80"]
TINY_BANDIT = ["agent.hidden_units=[8]", "agent.updates_per_day=2", "agent.batch_size=8"]


def make_buffer(name, spec, capacity, demand=None, seed=0, **settings):
    kind = PrioritizedSettings if name == "prioritized" else RecordBufferSettings
    settings = kind(capacity=capacity, **settings)
    return BUFFERS[name](settings, spec, demand or Demand(schedule=None), seed)


def vector_spec(size=1, num_envs=1, num_actions=2, **more):
    return EnvSpec(
        observation=ArraySpec((size,)), num_actions=num_actions, num_envs=num_envs, **more
    )


def tiny_dqn_settings(**changes):
    return DQNSettings(**{"hidden_units": (8,), "batch_size": 4, **changes})


def batch(observation, action, reward, discount=0.0, next_observation=None):
    observation = np.asarray(observation, np.float32)
    rows = len(observation)
    discount = np.full(rows, discount, np.float32)
    return Batch(
        observation=observation,
        action=np.full(rows, action, np.int32),
        reward=np.full(rows, reward, np.float32),
        discount=discount,
        terminated=discount == 0,
        truncated=np.zeros(rows, bool),
        next_observation=observation if next_observation is None else np.float32(next_observation),
    )


def act(env, *actions):
    return env.step(Decision(np.array(actions)))


def stored(state):
    """`state` as it would come back from a disk. Fails unless it is flat arrays and JSON."""
    for name, value in state.items():
        assert isinstance(name, str)
        assert not (isinstance(value, np.ndarray) and value.dtype.hasobject)
    return {
        name: value.copy() if isinstance(value, np.ndarray) else json.loads(json.dumps(value))
        for name, value in state.items()
    }


def assert_same(actual, expected):
    """Compares dataclasses of arrays, or mappings of them, bit for bit."""
    if is_dataclass(expected):
        actual, expected = (
            {f.name: getattr(x, f.name) for f in fields(x)} for x in (actual, expected)
        )
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            assert_same(actual[name], expected[name])
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()
    else:
        assert actual == expected


def start(*arguments, python_flags=(), **environment):
    """`python -m rlfw ARGUMENTS` in a new process, without this one's TensorFlow settings."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    return subprocess.Popen(
        [sys.executable, *python_flags, "-m", "rlfw", *arguments],
        env=inherited | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


class Counter:
    """A game that shows how far its episode is, pays 1 a step, and ends after `length` steps."""

    action_mask = None

    def __init__(self, length):
        self.length = length
        self.restart()

    def restart(self):
        self.observation = np.zeros(1, np.float32)

    def step(self, action):
        self.observation = self.observation + 1
        over = self.observation[0] == self.length
        return Outcome(1.0, over, False, Episode(float(self.length), self.length) if over else None)

    def get_state(self):
        return {"observation": self.observation}

    def set_state(self, state):
        self.observation = state["observation"]

    def close(self):
        pass


class CounterEnv(Lockstep):
    """Envs that it spawns have episodes of 1 or 9 steps, with equal chance."""

    def __init__(self, *lengths):
        games = LocalEnvs([Counter(length) for length in lengths])
        super().__init__(games, vector_spec(num_envs=len(lengths)))

    def spawn(self, seed):
        return CounterEnv(int(np.random.default_rng(seed).choice([1, 9])))


class Listener:
    """An agent that always takes action 0, and keeps what it is given to learn from."""

    def __init__(self):
        self.batches, self.steps = [], []

    def act(self, observation, step):
        return Decision(np.zeros(len(observation), int))

    def learn(self, batch, steps):
        self.batches.append(batch)
        self.steps.append(steps.tolist())
        return Learned(len(steps))


def toss_a_coin(observation, rng):
    return rng.integers(2)
