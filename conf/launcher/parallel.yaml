# @package _global_
# As many local jobs at once as the cores, GPUs and memory allow, or hydra.launcher.n_jobs.
defaults:
  - override /hydra/launcher: joblib
