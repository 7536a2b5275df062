# @package _global_
# PPO on MuJoCo's Hopper, with the settings of ppo_half_cheetah. Needs the extra mujoco.
defaults:
  - ppo_half_cheetah
  - _self_

env:
  id: Hopper-v5
