# @package _global_
# The wheel bandit of Riquelme et al. 2018, which punishes an agent that does not explore.
defaults:
  - /schema/env/wheel
