# @package _global_
# A backtest of `rlfw daily` on a team's logs: set env.path and columns.*.
defaults:
  - /schema/env/logs
  - _self_

run:
  steps: null  # To the end of the data.
eval:
  every: 0
  episodes: 0  # It would replay rows that training saw.
