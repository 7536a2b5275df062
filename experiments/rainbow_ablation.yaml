# @package _global_
# What each of Rainbow's six parts adds on CartPole: each arm takes one away. Add env=NAME for another task.
# The runs are short, so it shows how soon an arm learns, not how well in the end.
# Cost: 35 jobs, about 20 minutes on two CPU cores with launcher=parallel.
defaults:
  - override /env: cartpole
  - override /agent: rainbow

run:
  steps: 30_000
eval:
  every: 2_500
  episodes: 16

sweep:
  arms:
    rainbow: []
    no distribution: [agent.distributional=false]
    no noise: [agent.noisy=false]
    no dueling: [agent.dueling=false]
    no double: [agent.double=false]
    no n-step: [agent.n_step=1]
    no priorities: [buffer=uniform]
hydra:
  sweeper:
    params:
      seed: range(5)
