# @package _global_
# PPO on MiniGrid's DoorKey, with PPO's defaults. Needs the package minigrid.
defaults:
  - override /env: gym
  - override /agent: ppo

env:
  id: MiniGrid-DoorKey-5x5-v0
eval:
  episodes: 50
