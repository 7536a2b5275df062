# @package _global_
# Exact ridge regression that takes the arm with the highest upper confidence bound.
defaults:
  - /schema/agent/linucb
  - optional /tuned/linear: ${kind}
  - override /buffer: uniform
