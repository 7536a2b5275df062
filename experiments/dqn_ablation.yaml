# @package _global_
# What each component of DQN adds on CartPole: each arm takes one away, or adds one.
# The runs are short, so it shows how soon an arm learns, not how well in the end.
# Cost: 30 jobs, roughly ten minutes on two CPU cores with launcher=parallel.
defaults:
  - override /env: cartpole
  - override /agent: dqn

agent:
  double: true  # As on Atari. Every arm starts from this.
run:
  steps: 30_000
eval:
  every: 2_500
  episodes: 16

sweep:
  arms:
    default: []
    no double: [agent.double=false]
    no n-step: [agent.n_step=1]
    no layer norm: [agent.layer_norm=false]
    huber loss: [agent.loss=huber]
    with dueling: [agent.dueling=true]
hydra:
  sweeper:
    params:
      seed: range(5)
