# @package _global_
# The uniform policy: the baseline for any env.
defaults:
  - /schema/agent/random
  - _self_
  - override /buffer: deque

buffer:
  capacity: 1_000  # It never reads its buffer.
