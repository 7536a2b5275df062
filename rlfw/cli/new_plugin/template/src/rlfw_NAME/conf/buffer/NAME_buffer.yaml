# @package _global_
# Samples recent transitions more often.
defaults:
  - /schema/buffer/NAME_buffer
