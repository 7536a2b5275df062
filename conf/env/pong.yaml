# @package _global_
# Atari Pong: env=atari env.game=pong.
defaults:
  - atari
  - _self_

env:
  game: pong
