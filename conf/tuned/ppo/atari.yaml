# @package _global_
# Table 5 of Schulman et al. 2017, with the four epochs of its reference code.
agent:
  hidden_units: [512]
  activation: relu
  normalize_rewards: ${if_clipped:false,true}
  learning_rate: 2.5e-4
  decay_to: 0
  decay_steps: 10_000_000
  batch_size: 256
  train_every: 1_024
  epochs: 4
  clip: 0.1
  value_weight: 0.25
  eval_greedy: false
buffer:
  capacity: 10_000  # It holds one rollout.
