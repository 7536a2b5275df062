# @package _global_
# Recorded episodes: a step is one recorded step that is replayed into the buffer.
defaults:
  - override /agent: bc
