# @package _global_
# A tf.queue.FIFOQueue: oldest first, each transition once.
defaults:
  - /schema/buffer/fifo
