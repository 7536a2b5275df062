# @package _global_
# Any game of the Arcade Learning Environment; name it with env.game.
defaults:
  - /schema/env/atari
