# @package _global_
# Passes the human score on Breakout on two CPU cores, under the Nature protocol.
# Cost: see docs/results.md.
defaults:
  - override /env: breakout
  - override /agent: munchausen
  - override /buffer: prioritized

env:
  protocol: nature
  num_envs: 16
agent:
  network: small
  hidden_units: [256]
  layer_norm: true
  motion_gain: 4
  frame_mean: 0.16
  dueling: true
  n_step: 3
  learning_rate: 6e-4
  decay_to: 0.1
  decay_steps: 400_000
  optimizer_epsilon: 1.5e-4
  batch_size: 64
  learning_starts: 5_000
  train_every: 12
  target_every: 1_000
  epsilon_end: 0.01
  epsilon_steps: 30_000
  eval_epsilon: 0.001
buffer:
  capacity: 200_000
  importance_steps: 10_000_000
run:
  steps: 400_000
eval:
  every: 0
  episodes: 30
