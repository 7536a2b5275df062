# @package _global_
# Learns the quantiles of each action's return.
defaults:
  - /schema/agent/qr_dqn
  - optional /tuned/dqn: ${kind}
  - optional /tuned/qr_dqn: ${kind}
  - override /buffer: uniform
