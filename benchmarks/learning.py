"""Whether each agent learns with its defaults."""

import statistics
from collections.abc import Iterator

from benchmarks.runs import listed, sweep

_Q_AGENTS = ("dqn", "qr_dqn", "rainbow", "munchausen", "pqn")


def _evaluations(task: str, seeds: int) -> Iterator[str]:
    for agent in _Q_AGENTS:
        runs = sweep(f"{task} agent={agent} seed=range({seeds})")
        yield f"{agent}: {listed(run.summary['eval_return'] for run in runs)}"


def cartpole() -> Iterator[str]:
    return _evaluations("env=cartpole", seeds=5)


def control() -> Iterator[str]:
    for name in ("Acrobot-v1", "MountainCar-v0"):
        yield from (f"{name}, {line}" for line in _evaluations(f"env=gym env.id={name}", seeds=2))


def breakout() -> Iterator[str]:
    task = "env=breakout env.protocol=nature run.steps=100000 eval.episodes=30"
    runs = sweep(f"{task} agent={','.join(_Q_AGENTS)}")
    for agent, run in zip(_Q_AGENTS, runs, strict=True):
        scores = [score for _, score in run.games()]
        ends = listed(map(statistics.fmean, (scores[:100], scores[-100:])))
        yield f"{agent}: first and last 100 games {ends}; final {run.summary['eval_return']:.1f}"


def regrets(overrides: str, seeds: int = 5) -> list[float]:
    runs = sweep(f"{overrides} seed=range({seeds}) eval.episodes=0")
    return [run.summary["normalized_regret"] for run in runs]
