# @package _global_
# Q-learning with a linear function of the observation.
defaults:
  - /schema/agent/NAME_agent
  - override /buffer: NAME_buffer
