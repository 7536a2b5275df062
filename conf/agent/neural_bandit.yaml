# @package _global_
# A contextual bandit whose network is retrained at the end of each day.
defaults:
  - /schema/agent/neural_bandit
  - optional /tuned/neural_bandit: ${kind}
  - override /buffer: uniform
