# @package _global_
# Balance a pole for 500 steps: env=gym env.id=CartPole-v1.
defaults:
  - gym
  - _self_

env:
  id: CartPole-v1
