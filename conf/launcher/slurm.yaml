# @package _global_
# A Slurm job array, whose jobs requeue and resume when stopped. It needs the extra `slurm`.
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    cpus_per_task: 2
    timeout_min: 240
    # Most clusters also want: partition, account, mem_gb, and gpus_per_node.
