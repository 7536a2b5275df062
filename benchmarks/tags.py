"""The regret of a column of lists, against that of hand-made one-hot columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from benchmarks.closed_loop import closed_loop
from rlfw.core.types import Array

_TAGS = np.array(["golf", "chess", "jazz", "film", "food", "cars", "maps", "yoga"])
_ARMS, _ROWS, _DAYS, _SEEDS = 6, 2000, 10, 12


def _columns(has: Array, form: str) -> dict[str, Any]:
    if form == "a list":
        return {"tags": ["|".join(_TAGS[row]) for row in has]}
    return dict(zip(_TAGS.tolist(), has.T.astype(int), strict=True))


def _regret(form: str, agent: str, seed: int) -> float:
    """Where the uniform policy has 100."""
    rng, lost, uniform = np.random.default_rng(seed), 0.0, 0.0
    effects = rng.normal(0, 0.6, (len(_TAGS), _ARMS))
    days = rng.random((_DAYS, _ROWS, len(_TAGS))) < 0.3
    with closed_loop(_columns(days[0], form), _ARMS, f"agent={agent}", f"seed={seed}") as loop:
        for day, has in enumerate(days):
            rates, contexts = 1 / (1 + np.exp(2 - has @ effects)), _columns(has, form)
            decisions = loop.act(contexts, 100 * seed + day).to_pydict()
            rate = rates[np.arange(_ROWS), np.array(decisions["action"], int)]
            lost += np.sum(rates.max(1) - rate)
            uniform += np.sum(rates.max(1) - rates.mean(1))
            loop.learn(contexts | decisions | {"reward": 1 * (rng.random(_ROWS) < rate)})
    return 100 * lost / uniform


def regrets() -> Iterator[str]:
    for agent in ("linucb", "neural_bandit"):
        for form in ("a list", "one-hot columns"):
            found = [_regret(form, agent, seed) for seed in range(_SEEDS)]
            error = np.std(found, ddof=1) / _SEEDS**0.5
            yield f"{agent}, {form}: {np.mean(found):.1f} (standard error {error:.1f})"
