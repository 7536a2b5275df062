"""The figures by which runs are compared: what a search optimises and a report ranks by."""

from typing import NamedTuple


class Objective(NamedTuple):
    key: str
    """In `summary.json`."""
    metric: str
    """Its course over a run, in `metrics.jsonl`."""
    title: str
    higher_is_better: bool


EVAL_RETURN = Objective("eval_return", "eval/mean_return", "evaluation return", True)
REGRET = Objective("normalized_regret", "train/normalized_regret", "normalised regret", False)
DR_REWARD = Objective("dr_reward", "train/dr_reward", "doubly robust reward", True)

OBJECTIVES = (REGRET, DR_REWARD, EVAL_RETURN)
"""A run is judged by the first of these that it has."""
