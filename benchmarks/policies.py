"""The scores and the speed of PPO and SAC, beside peers that get the same settings."""

import json
import statistics
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.runs import sweep
from benchmarks.speed import MALLOC, ours
from benchmarks.turns import Side, race
from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.machine.devices import count_cores

_TASKS = {
    "env=pendulum": range(5),
    "env=cartpole agent=ppo": range(5),
    "experiment=ppo_lunar_lander": range(3),
    "experiment=ppo_hopper": range(3),
    "experiment=ppo_half_cheetah": range(3),
    "experiment=sac_half_cheetah": range(2),
    "experiment=ppo_door_key": range(3),
    "experiment=ppo_memory": range(3),
    "experiment=ppo_memory agent.recurrent=false": range(3),
    "experiment=dqn_taxi": range(3),
    "experiment=ppo_taxi": range(3),
    "experiment=ppo_pong": range(1, 2),
}
"""Each with its seeds."""
_AGAINST_PEER = ("experiment=ppo_hopper", "experiment=ppo_half_cheetah")
_RACES = {
    "env=cartpole agent=ppo": (4096, 53_248),
    "experiment=ppo_half_cheetah": (8192, 57_344),
    "experiment=sac_half_cheetah agent.learning_starts=1000": (1200, 2800),
}
"""Each with the steps at which its timing starts and ends. Compiling comes before that."""


def _peer_command(python: str, library: str, overrides: str) -> list[str]:
    config = Composer(default_registry()).compose(overrides.split()).config.to_dict()
    return [python, "-m", "benchmarks.play_sb3_policy", library, json.dumps(config)]


def _line(name: str, scores: list[float]) -> str:
    each = ", ".join(f"{score:.4g}" for score in scores)
    return f"{name}: {each}; mean {statistics.fmean(scores):.4g}"


def scores() -> Iterator[str]:
    for task, seeds in _TASKS.items():
        runs = sweep(f"{task} run.threads=1 seed=range({seeds.start},{seeds.stop})")
        yield _line(task, [run.summary["eval_return"] for run in runs])


def peer_scores(python: str) -> Iterator[str]:
    for task in _AGAINST_PEER:
        seeds = _TASKS[task]
        commands = [_peer_command(python, "stable_baselines3", f"{task} seed={n}") for n in seeds]
        with ThreadPoolExecutor(count_cores()) as pool:
            outputs = pool.map(subprocess.check_output, commands)
            # MuJoCo may print a warning before the score.
            yield _line(task, [float(output.split()[-1]) for output in outputs])


def speed(python: str) -> Iterator[str]:
    """Stable-Baselines3 counts at the better of one thread and all. SBX races if it imports."""
    has_sbx = not subprocess.run([python, "-c", "import sbx"], capture_output=True).returncode
    for task, (start, end) in _RACES.items():
        overrides, timed = f"{task} run.steps={end}", ["--warm-up", str(start)]
        sb3 = _peer_command(python, "stable_baselines3", overrides) + timed
        sides = {
            "rlfw": ours(start, overrides),
            "SB3": Side(sb3, MALLOC),
            "SB3, 1 thread": Side(sb3, MALLOC | {"OMP_NUM_THREADS": "1"}),
        }
        if has_sbx:
            sides["SBX"] = Side(_peer_command(python, "sbx", overrides) + timed, MALLOC)
        rates = {name: timing.rate for name, timing in race(sides).items()}
        best = max(rates["SB3"], rates["SB3, 1 thread"])
        each = (f"{name} {rate:,.0f} ({rate / best:.2f}x)" for name, rate in rates.items())
        yield f"{task}, steps/s: {'; '.join(each)}"
