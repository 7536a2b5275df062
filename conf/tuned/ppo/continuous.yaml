# @package _global_
# No entropy bonus, which would widen a Gaussian without end.
agent:
  entropy_weight: 0
