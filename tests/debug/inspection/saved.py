"""Buffers' states and checkpoints that are made by hand, to inspect."""

import itertools
from pathlib import Path

import numpy as np

from rlfw.core.specs import Demand
from rlfw.core.types import Transitions
from rlfw.debug.inspection.buffer import SavedBuffer
from rlfw.debug.inspection.findings import RunInfo
from rlfw.storage.run_folder import RunFolder
from tests.buffers.naive import play
from tests.fakes import make_buffer, stored, vector_spec

STATE = {"config": {"buffer": {"name": "mine", "capacity": 100}}, "updates": 1}
"""The least that `rlfw inspect` needs of a checkpoint's state."""


def info_of(spec, capacity=100, n_step=1, discount=0.5, **env):
    return RunInfo(
        config={"buffer": {"capacity": capacity}, "env": env},
        observation_shape=spec.observation.shape,
        num_actions=spec.num_actions if spec.num_actions < 100 else None,
        num_envs=spec.num_envs,
        sequential=True,
        n_step=n_step,
        discount=discount,
        drains=False,
    )


def filled(spec, steps, capacity=100, n_step=1, discount=0.5, **settings):
    demand = Demand(schedule=None, n_step=n_step, discount=discount)
    buffer = make_buffer("deque", spec, capacity, demand, **settings)
    for step in steps:
        buffer.add(step)
    return buffer


def played(spec, count, **settings):
    return filled(spec, itertools.islice(play(spec, seed=0), count), **settings)


def step(before, after, action=0, reward=0.0, terminated=False, truncated=False):
    return Transitions(
        observation=np.array([before]),
        next_observation=np.array([after]),
        action=np.array([action]),
        reward=np.float32([reward]),
        terminated=np.array([terminated]),
        truncated=np.array([truncated]),
    )


def walk(rewards, ends=(), actions=(0, 1), discount=0.5):
    """The state of a buffer whose observations count the steps."""
    steps = (
        step([float(n)], [n + 1.0], action, reward, terminated=n in ends)
        for n, (reward, action) in enumerate(zip(rewards, itertools.cycle(actions)))
    )
    return stored(filled(vector_spec(), steps, discount=discount).get_state())


def inspected(state, info=None):
    return SavedBuffer(state, info or info_of(vector_spec())).inspect(1000, 0, None)


def faults(summary):
    return {check.code: (check.faults, check.first) for check in summary.checks if check.faults}


def run_with(buffer, state=None, name="run"):
    """A run folder whose one checkpoint, of step 10, holds `buffer`."""
    folder = RunFolder(Path(name))
    folder.path.mkdir(exist_ok=True)
    folder.write_config(STATE["config"])
    folder.checkpoint_store.add(
        "step", 10, STATE | (state or {}), buffer and buffer.items(), keep=1
    )
    return folder
