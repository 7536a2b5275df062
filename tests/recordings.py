"""Data sets that the Minari library writes."""

import os
import warnings
from pathlib import Path
from unittest import mock

import minari
import numpy as np
from minari.data_collector import EpisodeBuffer


def by_minari(env, data_format="hdf5", name="theirs-v0"):
    """Has Minari store three random episodes in the working folder. Returns the name."""
    buffers = []
    for seed in range(3):
        env.action_space.seed(seed)
        seen, steps = [env.reset(seed=seed)[0]], []
        while not (steps and any(steps[-1][2:])):
            observation, *result, _ = env.step(action := env.action_space.sample())
            seen.append(observation)
            steps.append((action, *result))
        columns = map(np.array, zip(*steps, strict=True))
        buffers.append(EpisodeBuffer(None, seed, None, np.array(seen), *columns, {}))
    root = mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(Path.cwd()))
    with warnings.catch_warnings(action="ignore"), root:
        minari.create_dataset_from_buffers(name, buffers, env, data_format=data_format)
    return name
