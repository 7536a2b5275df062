# @package _global_
# DQN on Atari: the Nature network and update rate, with the switches and short schedules that
# show progress within 100,000 steps.
agent:
  hidden_units: [512]
  normalize_rewards: ${if_clipped:false,true}
  double: true
  dueling: true
  n_step: 3
  learning_rate: 2.5e-4
  decay_to: 1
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
