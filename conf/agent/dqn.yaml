# @package _global_
# Deep Q-learning, with switches for double, dueling and n-step.
defaults:
  - /schema/agent/dqn
  - optional /tuned/dqn: ${kind}
  - override /buffer: uniform
