# @package _global_
# PPO on LunarLander. Needs the extra box2d.
defaults:
  - override /env: gym
  - override /agent: ppo

env:
  id: LunarLander-v3
agent:
  discount: 0.999
  trace_decay: 0.98
  train_every: 4_096
  epochs: 4
  decay_steps: 1_000_000
run:
  steps: 1_000_000
eval:
  every: 250_000
  episodes: 50
