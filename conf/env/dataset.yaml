# @package _global_
# Recorded episodes in Minari's format; name their folder with env.path.
defaults:
  - /schema/env/dataset
