# @package _global_
# One job after another, each with all the cores. A sweep does this by default.
defaults:
  - override /hydra/launcher: basic
