# @package _global_
# Control with continuous actions that lack bounds, which SAC needs.
defaults:
  - override /agent: ppo
