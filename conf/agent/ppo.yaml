# @package _global_
# Proximal policy optimisation, for discrete, multi-discrete and continuous actions.
defaults:
  - /schema/agent/ppo
  - optional /tuned/ppo: ${kind}
  - override /buffer: deque
