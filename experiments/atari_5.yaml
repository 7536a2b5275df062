# @package _global_
# The five games from which a report estimates the median of all 57 (Aitchison et al. 2023).
# Cost: 15 jobs of 10 million steps, each hours on a CPU. Add agent=NAME, or lower run.steps.
defaults:
  - override /env: atari

hydra:
  sweeper:
    params:
      env.game: battle_zone,double_dunk,name_this_game,phoenix,qbert
      seed: range(3)
