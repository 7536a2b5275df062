# @package _global_
# Any Gymnasium env; name it with env.id.
defaults:
  - /schema/env/gym
