# Later entries win: command line > experiment > env > agent and its tunings > buffer.
# The defaults themselves are in the settings classes; `rlfw list` shows them.
defaults:
  - schema/run
  - _self_
  - buffer: uniform
  - agent: dqn
  - env: cartpole
  - experiment: null
