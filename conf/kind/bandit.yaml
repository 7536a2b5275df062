# @package _global_
# Contextual bandits: a step is a row, and an episode is a day.
defaults:
  - override /agent: neural_bandit

run:
  steps: 10_000
eval:
  every: 0
