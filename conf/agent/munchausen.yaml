# @package _global_
# Soft Q-learning that adds its own policy's logarithm to the reward.
defaults:
  - /schema/agent/munchausen
  - optional /tuned/dqn: ${kind}
  - optional /tuned/munchausen: ${kind}
  - override /buffer: uniform
