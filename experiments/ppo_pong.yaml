# @package _global_
# PPO on Pong, under the Nature protocol, with a small network.
defaults:
  - override /env: pong
  - override /agent: ppo

env:
  protocol: nature
  num_envs: 16
agent:
  network: small
  hidden_units: [256]
  layer_norm: true
  motion_gain: 6
  frame_mean: 0.41
  discount: 0.98
  trace_decay: 0.9
  learning_rate: 6e-4
  decay_to: 0.2
  decay_steps: 1_000_000
  train_every: 1024
  batch_size: 256
  clip: 0.2
  value_weight: 0.5
  entropy_weight: 0.02
run:
  steps: 1_000_000
eval:
  every: 0
  episodes: 30
