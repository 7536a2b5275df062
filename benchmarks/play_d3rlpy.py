"""Trains d3rlpy on Minari data sets, and prints its mean return. It runs in the peers' Python.

It has its own defaults, and its scalers for observations and continuous actions.
"""

import sys

import d3rlpy
import minari
import numpy as np
import torch

agent, updates, episodes, seed, *paths = sys.argv[1:]
torch.set_num_threads(1)
d3rlpy.seed(int(seed))
datasets = [minari.MinariDataset(f"{path}/data") for path in paths]
recorded = [episode for dataset in datasets for episode in dataset]
data = d3rlpy.dataset.MDPDataset(
    np.concatenate([episode.observations[:-1] for episode in recorded]),
    *(
        np.concatenate([getattr(episode, name) for episode in recorded])
        for name in ("actions", "rewards", "terminations")
    ),
    timeouts=np.concatenate([one.truncations & ~one.terminations for one in recorded]),
)
scalers = {"observation_scaler": d3rlpy.preprocessing.StandardObservationScaler()}
if recorded[0].actions.dtype.kind == "f":
    config = d3rlpy.algos.BCConfig(
        **scalers, action_scaler=d3rlpy.preprocessing.MinMaxActionScaler()
    )
else:
    kind = d3rlpy.algos.DiscreteCQLConfig if agent == "cql" else d3rlpy.algos.DiscreteBCConfig
    config = kind(**scalers)
learner = config.create()
learner.fit(
    data,
    int(updates),
    int(updates),
    logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
    show_progress=False,
)
env = datasets[0].recover_environment()
env.reset(seed=int(seed))
print(d3rlpy.metrics.evaluate_qlearning_with_environment(learner, env, int(episodes)))
