# @package _global_
# Uniform sampling from TF-Agents' TFUniformReplayBuffer.
defaults:
  - /schema/buffer/uniform
