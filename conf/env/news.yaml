# @package _global_
# Simulated news: clicks on articles that have features, and last two days.
defaults:
  - /schema/env/news
  - _self_

run:
  steps: 25_000
