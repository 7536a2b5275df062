# @package _global_
# Atari Breakout: env=atari env.game=breakout.
defaults:
  - atari
  - _self_

env:
  game: breakout
