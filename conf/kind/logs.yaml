# @package _global_
# A team's own logs. `rlfw daily` takes its agent and buffer with these tunings too.
defaults:
  - override /agent: neural_bandit
