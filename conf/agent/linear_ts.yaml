# @package _global_
# Exact ridge regression with Thompson sampling.
defaults:
  - /schema/agent/linear_ts
  - optional /tuned/linear: ${kind}
  - override /buffer: uniform
