# @package _global_
# Deep Q-learning, with switches for double, dueling, n-step and noisy nets.
defaults:
  - /schema/agent/dqn
  - optional /tuned/dqn: ${kind}
  - override /buffer: uniform
