# @package _global_
# Tomorrow's policy is judged on today's log, so every arm needs a real chance in every row.
# SquareCB gives that, and has no posterior whose cost would grow with the arms.
agent:
  exploration: squarecb
  floor: 0.02
  batch_size: 256  # As good as 64 on news and Statlog, and quicker on a long day.
