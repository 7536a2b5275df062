# @package _global_
# A contextual bandit whose network is retrained at the end of each day.
defaults:
  - /schema/agent/neural_bandit
  - override /buffer: uniform
