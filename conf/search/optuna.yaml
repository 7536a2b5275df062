# @package _global_
# Optuna picks hydra.sweeper.n_trials values from the ranges given. It needs the extra `optuna`.
defaults:
  - override /hydra/sweeper: optuna

hydra:
  sweeper:
    n_jobs: 0  # Trials at a time; 0 for as many as the launcher can use.
    search_space: {}  # Refused if set. OmegaConf fails on an override of Hydra's own null.
