# @package _global_
# What replay adds on CartPole, by kind and capacity of buffer.
# It sets a queue that gives each transition once against uniform sampling,
# at three capacities. deque is left out, since it draws the same batches as uniform.
# Cost: 30 jobs, under ten minutes on two CPU cores with launcher=parallel.
defaults:
  - override /env: cartpole
  - override /agent: dqn

run:
  steps: 30_000
eval:
  every: 2_500
  episodes: 16

hydra:
  sweeper:
    params:
      buffer: uniform,fifo
      buffer.capacity: 1000,5000,30000
      seed: range(5)
