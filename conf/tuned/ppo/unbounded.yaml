# @package _global_
# As for continuous actions with bounds.
defaults:
  - continuous
