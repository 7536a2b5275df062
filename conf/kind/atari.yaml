# @package _global_
# Games seen as frames. An env's kind picks its agent, its run length and its files in tuned/.
defaults:
  - override /agent: dqn

run:
  steps: 10_000_000
eval:
  every: 250_000
