# @package _global_
# Any Gymnasium env with discrete actions; name it with env.id.
defaults:
  - /schema/env/gym
