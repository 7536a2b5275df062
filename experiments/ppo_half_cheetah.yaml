# @package _global_
# PPO on MuJoCo's HalfCheetah, with the settings of Schulman et al. 2017. Needs the extra mujoco.
defaults:
  - override /env: gym
  - override /agent: ppo

env:
  id: HalfCheetah-v5
  num_envs: 16
agent:
  train_every: 2_048
  batch_size: 64
  epochs: 10
  learning_rate: 3e-4
  decay_to: 0
  decay_steps: 1_000_000
  entropy_weight: 0
run:
  steps: 1_000_000
eval:
  every: 250_000
