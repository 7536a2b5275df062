# @package _global_
# DrQ(epsilon) on the Atari-100k protocol: 100,000 steps, and then 100 episodes. Add env.game=NAME.
# Settings: google/dopamine, dopamine/labs/atari_100k/configs/DrQ_eps.gin.
defaults:
  - override /env: atari
  - override /agent: dqn

env:
  game: boxing
  protocol: nature
  num_envs: 1
agent:
  augmentation: drq
  network: nature
  hidden_units: [512]  # Dopamine has one such layer for the value, and one for the advantages.
  layer_norm: false
  dueling: true
  double: true
  n_step: 10
  discount: 0.99
  loss: huber
  optimizer: adam
  learning_rate: 1e-4
  decay_to: 1
  optimizer_epsilon: 1.5e-4
  max_gradient_norm: null
  batch_size: 32
  learning_starts: 1_600
  train_every: 1
  updates_per_round: 1
  target_every: 1
  epsilon_delay: 1_600
  epsilon_start: 1.0
  epsilon_end: 0.01
  epsilon_steps: 5_000
  eval_epsilon: 0.001
gin:
  bindings: ["nature_cnn.padding = 'same'", "first_weights.scheme = 'glorot'"]
buffer:
  capacity: 100_000
run:
  steps: 100_000
  distinct_patches: false  # Augmented frames share few.
eval:
  every: 0
  episodes: 100
