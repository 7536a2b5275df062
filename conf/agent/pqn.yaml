# @package _global_
# Q-learning from each rollout's lambda returns, with no replay and no target network.
defaults:
  - /schema/agent/pqn
  - optional /tuned/pqn: ${kind}
  - override /buffer: fifo
