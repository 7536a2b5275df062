# @package _global_
# The neural bandit's four exploration rules at three sizes of memory, on simulated news.
# Add env=wheel, or env=mushroom env.path=FILE, for a task on which exploring matters more.
# Cost: 60 jobs, about six minutes on two CPU cores with launcher=parallel.
defaults:
  - override /env: news
  - override /agent: neural_bandit

eval:
  episodes: 0  # Regret ranks the runs.

hydra:
  sweeper:
    params:
      agent.exploration: ucb,thompson,squarecb,epsilon_greedy
      agent.memory: 0,2000,50000
      seed: range(5)
