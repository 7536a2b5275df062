# @package _global_
# DQN as in the 2015 Nature paper, on Breakout; add env=pong or env.game=NAME for another game.
# Settings: Mnih et al. 2015, Extended Data Table 1, counted in agent steps.
# Cost: 7.2 GB of memory, and for all 200 million frames four to eight days on two CPU cores.
defaults:
  - override /env: breakout
  - override /agent: dqn

env:
  protocol: nature
  num_envs: 16  # The paper has one. The updates per step are the same.
agent:
  network: nature
  hidden_units: [512]
  layer_norm: false
  dueling: false
  double: false
  n_step: 1
  discount: 0.99
  loss: huber
  optimizer: rmsprop
  learning_rate: 2.5e-4
  decay_to: 1
  optimizer_epsilon: 9.765625e-6  # The paper's 0.01 is for a summed loss: 0.01 / 32^2.
  max_gradient_norm: null
  batch_size: 32
  learning_starts: 50_000
  train_every: 4
  updates_per_round: 1
  target_every: 10_000
  epsilon_start: 1.0
  epsilon_end: 0.1
  epsilon_steps: 1_000_000
  eval_epsilon: 0.05
buffer:
  capacity: 1_000_000
run:
  steps: 50_000_000
eval:
  every: 250_000
  episodes: 30
