# @package _global_
# Control with several discrete choices at each step.
defaults:
  - override /agent: ppo
