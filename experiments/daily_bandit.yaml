# @package _global_
# A neural bandit retrained on each day's rows, for 30 days: its regret falls day by day.
# Add agent.memory=0 to see what training on today's rows alone costs.
# Cost: a few seconds after start-up.
defaults:
  - override /env: bandit
  - override /agent: neural_bandit

env:
  rewards: nonlinear
  day_size: 500
run:
  steps: 15_000
