# @package _global_
# Exact ridge regression with Thompson sampling.
defaults:
  - /schema/agent/linear_ts
  - override /buffer: uniform
