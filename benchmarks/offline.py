"""Scores `bc` and `cql` on recorded episodes, beside d3rlpy on the same ones."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.runs import listed, rlfw, run, sweep
from rlfw.machine.devices import count_cores

_RECORDINGS = {
    "good": ("env=cartpole", 20),
    "few_good": ("env=cartpole", 2),
    "random": ("env=cartpole agent=random run.steps=16", 900),
    "pendulum": ("env=pendulum", 20),
}
"""Each with the run that plays it, and its episodes."""
_CASES = (
    ("bc", ["good"]),
    ("bc", ["pendulum"]),
    ("bc", ["few_good", "random"]),
    ("cql", ["few_good", "random"]),
)
_UPDATES = {"bc": 23_744, "cql": 47_488}
"""As many as rlfw's defaults make."""
_SEEDS, _EPISODES = 3, 100


def _teacher(folder: Path, name: str) -> Path:
    overrides = _RECORDINGS[name][0]
    if not (teacher := folder / "offline" / overrides.replace(" ", "_").replace("=", "-")).exists():
        run(f"{overrides} run.threads=1 eval.episodes={_EPISODES}", teacher)
    return teacher


def _recorded(folder: Path, name: str) -> str:
    if not (data := folder / "offline" / name).exists():
        episodes = str(_RECORDINGS[name][1])
        rlfw("eval", str(_teacher(folder, name)), "--episodes", episodes, "--record", str(data))
    return str(data.absolute())


def _line(agent: str, names: list[str], scores: list[float]) -> str:
    return (
        f"{agent} on {' and '.join(names)}: {listed(scores)}; mean {statistics.fmean(scores):.1f}"
    )


def scores(folder: Path) -> Iterator[str]:
    for agent, names in _CASES:
        paths = json.dumps([_recorded(folder, name) for name in names])
        evaluation = f"eval.every=0 eval.episodes={_EPISODES} run.threads=1 seed=range({_SEEDS})"
        runs = sweep(f"env=dataset 'env.path={paths}' agent={agent} {evaluation}")
        teacher = json.loads((_teacher(folder, names[0]) / "summary.json").read_text())
        line = _line(agent, names, [one.summary["eval_return"] for one in runs])
        data = runs[0].summary["dataset"]["mean_return"]
        yield f"{line} (the data {data:.1f}, the teacher {teacher['eval_return']:.1f})"


def peer_scores(python: str, folder: Path) -> Iterator[str]:
    for agent, names in _CASES:
        paths = [_recorded(folder, name) for name in names]
        script = [python, "-m", "benchmarks.play_d3rlpy", agent, str(_UPDATES[agent])]
        commands = ([*script, str(_EPISODES), str(seed), *paths] for seed in range(_SEEDS))
        with ThreadPoolExecutor(count_cores()) as pool:
            outputs = pool.map(subprocess.check_output, commands)
            yield _line(agent, names, [float(output.split()[-1]) for output in outputs])
