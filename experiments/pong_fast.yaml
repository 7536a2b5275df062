# @package _global_
# Masters Pong in minutes on two CPU cores, under the Nature protocol with frames of half the size.
# Cost: see docs/results.md.
defaults:
  - override /env: pong
  - override /agent: dqn
  - override /buffer: prioritized

env:
  protocol: nature
  frame_size: 42
  num_envs: 16
agent:
  network: tiny
  hidden_units: [256]
  layer_norm: true
  motion_gain: 6
  dueling: true
  double: false
  n_step: 5
  discount: 0.97
  learning_rate: 6e-4
  decay_to: 0.1
  decay_steps: 280_000
  optimizer_epsilon: 1.5e-4
  batch_size: 64
  learning_starts: 5_000
  train_every: 8
  target_every: 1_000
  epsilon_end: 0.01
  epsilon_steps: 30_000
  eval_epsilon: 0.001
buffer:
  capacity: 100_000
  importance_steps: 10_000_000
run:
  steps: 280_000
eval:
  every: 0
  episodes: 30
