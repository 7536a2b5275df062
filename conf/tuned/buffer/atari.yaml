# @package _global_
# The Nature paper's million transitions.
buffer:
  capacity: 1_000_000
