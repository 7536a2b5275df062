"""The figures by which runs are compared: what a search optimises and a report ranks by."""

from collections.abc import Mapping
from typing import Any, NamedTuple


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
TRAIN_RETURN = Objective("train_return", "train/return", "training return", True)

OBJECTIVES = (REGRET, DR_REWARD, EVAL_RETURN)
"""Those that a summary holds."""
ALL_OBJECTIVES = (*OBJECTIVES, TRAIN_RETURN)
"""A run is judged by the first of these that it has."""


def objective_named(name: str, *, maximize: bool = True) -> Objective:
    """Finds an objective by its key or its metric. Any other metric is an objective too."""
    known = (one for one in ALL_OBJECTIVES if name in (one.key, one.metric))
    return next(known, Objective(name, name, name, maximize))


def has_reached(summary: Mapping[str, Any], stop_at: float | None) -> bool:
    """Whether a finished run's last evaluation meets `run.stop_at`."""
    score = summary.get(EVAL_RETURN.key)
    return stop_at is not None and score is not None and score >= stop_at


def is_per_episode(metric: str) -> bool:
    """Whether a metric has a value for each training episode, which is noisy by itself."""
    return metric in ("train/return", "train/length") or metric.startswith("train/info")
