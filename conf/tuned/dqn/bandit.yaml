# @package _global_
# DQN on a bandit, where every row ends its episode: epsilon-greedy regression on the reward.
agent:
  hidden_units: [64, 64]
  layer_norm: false
  double: false
  n_step: 1
  learning_starts: 0
  train_every: 250
  updates_per_round: 100
  target_every: 250
  epsilon_end: 0.02
  epsilon_steps: 1_000
