# @package _global_
# Samples most what has most to teach, with importance weights.
defaults:
  - /schema/buffer/prioritized
  - optional /tuned/prioritized: ${kind}
