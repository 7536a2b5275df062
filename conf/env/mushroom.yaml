# @package _global_
# Mushroom from UCI, as in Riquelme et al. 2018: set env.path.
defaults:
  - /schema/env/mushroom
  - _self_

run:
  steps: null  # All of env.draws.
eval:
  episodes: 0  # It would replay rows that training saw.
