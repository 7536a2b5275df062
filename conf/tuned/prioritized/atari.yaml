# @package _global_
# The weights undo all of the bias by the end of a run of the default length.
buffer:
  importance_steps: 10_000_000
