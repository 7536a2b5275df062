# @package _global_
# Small sequential tasks seen as vectors. The settings classes' own defaults suit these.
defaults:
  - override /agent: dqn
