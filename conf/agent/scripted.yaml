# @package _global_
# A hand-written policy, as a baseline; name it with agent.function=MODULE:NAME.
defaults:
  - /schema/agent/scripted
  - _self_
  - override /buffer: deque

buffer:
  capacity: 1_000  # It never reads its buffer.
