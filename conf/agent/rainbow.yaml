# @package _global_
# C51, noisy nets, dueling, double and n-step, on a prioritized buffer.
defaults:
  - /schema/agent/rainbow
  - optional /tuned/dqn: ${kind}
  - optional /tuned/rainbow: ${kind}
  - override /buffer: prioritized
