# @package _global_
# Conservative Q-learning: improves on a data set with discrete actions.
defaults:
  - /schema/agent/cql
  - override /buffer: uniform
