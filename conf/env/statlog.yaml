# @package _global_
# Statlog (Shuttle) from UCI, as in Riquelme et al. 2018: set env.path.
defaults:
  - /schema/env/statlog
  - _self_

run:
  steps: null  # To the end of the data.
eval:
  episodes: 0  # It would replay rows that training saw.
