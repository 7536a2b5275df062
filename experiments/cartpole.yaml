# @package _global_
# Plain DQN on CartPole-v1 with the recipe of the Stable-Baselines3 zoo.
# It is the speed benchmark's workload. Its score swings; env=cartpole alone is steadier.
# Cost: under a minute on two CPU cores.
defaults:
  - override /env: cartpole
  - override /agent: dqn

env:
  num_envs: 16  # The zoo has one. The weights change only every 256 steps either way.
agent:
  hidden_units: [256, 256]
  layer_norm: false
  normalize_observations: false
  normalize_rewards: false
  dueling: false
  double: false
  n_step: 1
  discount: 0.99
  loss: huber
  optimizer: adam
  learning_rate: 2.3e-3
  decay_to: 1
  optimizer_epsilon: 1.0e-8
  max_gradient_norm: 10
  batch_size: 64
  learning_starts: 1_000
  train_every: 256
  updates_per_round: 128
  target_every: 256
  epsilon_start: 1.0
  epsilon_end: 0.04
  epsilon_steps: 8_000
buffer:
  capacity: 100_000
run:
  steps: 50_000
