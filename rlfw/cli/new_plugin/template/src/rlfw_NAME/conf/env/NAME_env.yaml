# @package _global_
# A corridor with a reward at its right end.
defaults:
  - /schema/env/NAME_env
  - _self_

run:
  steps: 10_000
eval:
  every: 2_000
