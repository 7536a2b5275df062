# @package _global_
# An Optuna search for DQN's settings on CartPole. A trial's value is the mean over two seeds.
# Cost: 40 jobs, roughly ten minutes on two CPU cores with launcher=parallel.
defaults:
  - override /env: cartpole
  - override /agent: dqn
  - override /search: optuna

run:
  steps: 20_000

hydra:
  sweeper:
    n_trials: 20
    params:
      agent.learning_rate: tag(log, interval(1e-4, 1e-2))
      agent.n_step: 1,3,5,10
      agent.target_every: tag(log, int(interval(64, 2048)))
      seed: 0,1
