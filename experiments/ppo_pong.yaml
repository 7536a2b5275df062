# @package _global_
# PPO on Pong, with the frames and the network of pong_fast.
defaults:
  - override /env: pong
  - override /agent: ppo

env:
  protocol: nature
  frame_size: 42
  num_envs: 16
agent:
  network: tiny
  hidden_units: [256]
  layer_norm: true
  motion_gain: 6
  discount: 0.98
  trace_decay: 0.9
  learning_rate: 1e-3
  decay_to: 0.1
  decay_steps: 1_000_000
  train_every: 512
  batch_size: 128
  clip: 0.2
  value_weight: 0.5
run:
  steps: 400_000
eval:
  every: 0
  episodes: 30
