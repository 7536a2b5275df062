# @package _global_
# The paper's lambda, epochs, batch and rate, with less exploration, and rollouts for a few envs.
agent:
  hidden_units: [512]
  normalize_rewards: ${if_clipped:false,true}
  learning_rate: 2.5e-4
  decay_to: 1
  batch_size: 128
  train_every: 1_024
  trace_decay: 0.65
  epochs: 2
  epsilon_end: 0.01
  epsilon_steps: 250_000
  eval_epsilon: 0.01
buffer:
  capacity: 10_000  # It holds one rollout.
