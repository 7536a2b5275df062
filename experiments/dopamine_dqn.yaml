# @package _global_
# Dopamine's DQN with Adam and a squared loss, on Breakout for two million frames.
# Settings: google/dopamine, dopamine/jax/agents/dqn/configs/dqn.gin.
# Its convolutions are padded, and so are these. docs/results.md has the curves of both, and the cost.
defaults:
  - override /env: breakout
  - override /agent: dqn

env:
  protocol: sticky
  num_envs: 16  # Dopamine has one. The updates per step are the same.
agent:
  network: nature
  hidden_units: [512]
  layer_norm: false
  dueling: false
  double: false
  n_step: 1
  discount: 0.99
  loss: squared
  optimizer: adam
  learning_rate: 6.25e-5
  decay_to: 1
  optimizer_epsilon: 1.5e-4
  max_gradient_norm: null
  batch_size: 32
  learning_starts: 20_000
  train_every: 4
  updates_per_round: 1
  target_every: 8_000
  # Dopamine holds 1 until learning starts, and then falls over 250,000 steps.
  epsilon_delay: 20_000
  epsilon_start: 1.0
  epsilon_end: 0.01
  epsilon_steps: 250_000
  eval_epsilon: 0.001
gin:
  bindings: ["nature_cnn.padding = 'same'", "first_weights.scheme = 'glorot'"]
buffer:
  capacity: 1_000_000
run:
  steps: 500_000
eval:
  every: 0
