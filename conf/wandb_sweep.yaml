# A sweep that W&B's server steers. It is a file for W&B, not for Hydra:
#   wandb sweep conf/wandb_sweep.yaml --project rlfw
#   wandb agent ENTITY/rlfw/SWEEP_ID
# The agent starts the `python` on its PATH, so activate rlfw's environment first.
# A parameter is any key of `rlfw list`. Write null as "null", since W&B would pass on None.
# env, buffer and agent go in the command: as parameters they would hide those config sections.
program: rlfw
method: bayes
run_cap: 20
metric:
  name: eval/mean_return  # For a bandit, minimize train/normalized_regret.
  goal: maximize
parameters:
  agent.learning_rate:
    distribution: log_uniform_values
    min: 1.0e-4
    max: 1.0e-2
  agent.n_step:
    values: [1, 3, 5]
  agent.double:
    values: [true, false]
command:
  - ${env}
  - ${interpreter}
  - -m
  - ${program}
  - run
  - env=cartpole
  - run.steps=20000
  - ${args_no_hyphens}
