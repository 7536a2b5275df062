# @package _global_
# DQN's tuning, with the paper's range for clipped rewards.
agent:
  min_return: -10
  max_return: 10
