# @package _global_
# A synthetic contextual bandit with a known optimum, so that regret is exact.
defaults:
  - /schema/env/bandit
