# @package _global_
# Behaviour cloning: imitates the actions of a data set.
defaults:
  - /schema/agent/bc
  - override /buffer: uniform
