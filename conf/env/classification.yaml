# @package _global_
# Any labelled table as a bandit: set env.path and env.label.
defaults:
  - /schema/env/classification
  - _self_

run:
  steps: null  # To the end of the data.
eval:
  episodes: 0  # It would replay rows that training saw.
