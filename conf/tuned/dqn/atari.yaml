# @package _global_
# DQN on Atari: the Nature network and update rate, with Adam, double Q-learning and 3-step
# returns, and schedules short enough to show progress within an hour on a CPU.
agent:
  hidden_units: [512]
  layer_norm: true
  dueling: true
  n_step: 3
  discount: 0.99
  learning_rate: 2.5e-4
  final_learning_rate: null
  optimizer_epsilon: 1.5e-4
  max_gradient_norm: null
  batch_size: 32
  learning_starts: 5_000
  train_every: 4
  updates_per_round: 1
  target_every: 2_000
  epsilon_end: 0.01
  epsilon_steps: 50_000
  eval_epsilon: 0.01  # A greedy policy can wait for ever for a ball that it never serves.
buffer:
  capacity: 1_000_000
