# @package _global_
# DQN on Taxi, which gives an action mask in its info.
defaults:
  - override /env: gym
  - override /agent: dqn

env:
  id: Taxi-v4
eval:
  every: 0
  episodes: 100
