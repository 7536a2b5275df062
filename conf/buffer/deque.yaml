# @package _global_
# Uniform sampling from a collections.deque, in plain Python for a debugger.
defaults:
  - /schema/buffer/deque
