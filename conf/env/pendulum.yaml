# @package _global_
# Swing a pendulum up and hold it: env=gym env.id=Pendulum-v1.
defaults:
  - gym
  - _self_
  - override /kind: continuous

env:
  id: Pendulum-v1
run:
  steps: 20_000
eval:
  episodes: 50  # The start alone moves a good policy's return from 0 to -350.
