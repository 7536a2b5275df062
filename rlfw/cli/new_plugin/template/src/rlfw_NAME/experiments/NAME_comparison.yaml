# @package _global_
# The plugin's agent against DQN, in the plugin's env.
defaults:
  - override /env: NAME_env

hydra:
  sweeper:
    params:
      agent: NAME_agent,dqn
      seed: range(3)
