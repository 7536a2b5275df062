# @package _global_
# DQN's tuning, with the paper's range for clipped rewards, and new noise at each step.
agent:
  noise_every: 1
  min_return: ${if_clipped:-10,null}
  max_return: ${if_clipped:10,null}
