# @package _global_
# SAC on MuJoCo's HalfCheetah for 100,000 steps. Needs the extra mujoco.
defaults:
  - override /env: gym
  - override /agent: sac

env:
  id: HalfCheetah-v5
  num_envs: 4
run:
  steps: 100_000
