# @package _global_
# Control with continuous actions. An env of the kind control gets this from its action space.
defaults:
  - override /agent: sac
