# @package _global_
# Samples in proportion to the TD error, with importance weights.
defaults:
  - /schema/buffer/prioritized
  - optional /tuned/prioritized: ${kind}
