# @package _global_
# DQN's tuning, but not double, as in the paper.
agent:
  double: false
