# @package _global_
# One of TF-Agents' own bandit agents, configured through gin.
defaults:
  - /schema/agent/tf_agents
  - override /buffer: uniform
