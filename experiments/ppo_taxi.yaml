# @package _global_
# PPO on Taxi, which gives an action mask in its info.
defaults:
  - override /env: gym
  - override /agent: ppo

env:
  id: Taxi-v4
run:
  steps: 300_000
eval:
  every: 0
  episodes: 100
