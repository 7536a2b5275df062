# @package _global_
# Tomorrow's policy is judged on today's log, so every arm needs a real chance in every row.
agent:
  floor: 0.05
