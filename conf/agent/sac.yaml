# @package _global_
# Soft actor-critic, for continuous actions within bounds.
defaults:
  - /schema/agent/sac
  - optional /tuned/sac: ${kind}
  - override /buffer: uniform
