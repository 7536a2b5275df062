# @package _global_
# DQN's tuning, with the paper's quantiles.
agent:
  quantiles: 200
