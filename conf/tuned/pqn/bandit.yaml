# @package _global_
# Epsilon-greedy regression on each day's rewards.
agent:
  hidden_units: [64, 64]
  epsilon_end: 0.02
  epsilon_steps: 1_000
