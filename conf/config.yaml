# Later entries win: command line > experiment > env > agent > buffer.
# An agent or buffer file includes its tuning for the env's kind, so a variant of it inherits that.
# The defaults themselves are in the settings classes; `rlfw list` shows them.
defaults:
  - schema/run
  - _self_
  - buffer: uniform
  - agent: dqn
  - env: cartpole
  - launcher: null
  - search: null
  - experiment: null
