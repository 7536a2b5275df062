# @package _global_
# SAC on MuJoCo's HalfCheetah for 100,000 steps. Needs the extra mujoco.
defaults:
  - override /env: gym
  - override /agent: sac

env:
  id: HalfCheetah-v5
  num_envs: 4
agent:
  warm_up_correlation: 0  # As in the paper. Correlated actions mostly put the cheetah on its back.
run:
  steps: 100_000
