"""The bandit agents against Vowpal Wabbit, which gets the best of several settings."""

import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, cast

import numpy as np

from benchmarks.learning import regrets
from benchmarks.turns import Side, race
from rlfw.config.composition import Composer
from rlfw.config.discovery import default_registry
from rlfw.core.types import Arms, Decision
from rlfw.envs.bandit.base import DailyBandit
from rlfw.tables.table import Table
from rlfw.training.assembly import make_env

_FILES = {"statlog": ["shuttle.trn"], "mushroom": ["agaricus-lepiota.data", "mushroom.csv"]}
_SQUARECB = "--squarecb --gamma_scale"
_TABLE_SETTINGS = (
    f"-q ca {_SQUARECB} 1000",
    f"-q ca {_SQUARECB} 100",
    f"-q ca {_SQUARECB} 10",
    "-q ca --epsilon 0.02",
    f"-q ca --cubic cca {_SQUARECB} 1000",
    f"-q ca --cubic cca {_SQUARECB} 100",
)
_NEWS_SETTINGS = (
    f"-q cf {_SQUARECB} 10000",
    f"-q cf {_SQUARECB} 1000",
    f"-q cf {_SQUARECB} 100",
    f"-q cf {_SQUARECB} 1000 -l 2",
    f"-q cf -q ca {_SQUARECB} 1000",
    "-q cf --epsilon 0.02",
)


def _tasks(data: Path) -> dict[str, str]:
    tasks = {}
    for env, names in _FILES.items():
        if found := [data / name for name in names if (data / name).is_file()]:
            tasks[env] = f"env={env} {_path(found[0])}"
        else:
            print(f"  {env} is left out: {data} has no {' or '.join(names)}. Set DATA=FOLDER.")
    return tasks | {"news": "env=news"}


def _path(file: Path) -> str:
    return shlex.quote(f'env.path="{file}"')


def _record(overrides: str, seed: int, folder: str) -> str:
    """Saves the rows that a run would meet, with all their rewards, and returns the file."""
    config = Composer(default_registry()).compose([*shlex.split(overrides), f"seed={seed}"]).config
    env, arrays = cast(DailyBandit, make_env(config)), dict[str, Any]()
    rows = days = 0
    while rows < config.run.steps:
        offer = env.upcoming()
        count = offer.expected.shape[1]
        every = Arms(ids=np.arange(count), available=np.ones(offer.expected.shape, bool))
        arms = offer.observation.arms or every
        arrays |= {
            f"{days}/contexts": offer.observation.values,
            f"{days}/ids": arms.ids,
            f"{days}/features": np.empty((count, 0)) if arms.features is None else arms.features,
            f"{days}/available": arms.available,
            f"{days}/rewards": offer.rewards.astype(float),
            f"{days}/expected": offer.expected,
        }
        env.step(Decision(arms.ids[arms.available.argmax(axis=1)]))
        rows, days = rows + len(offer.observation), days + 1
    np.savez(file := f"{folder}/{seed}.npz", days=days, **arrays)
    return file


def _peer(python: str, days: str, options: str, *more: str) -> list[str]:
    return [python, "-m", "benchmarks.play_vw", days, f"--options={options}", *more]


def _peer_regrets(
    python: str, task: str, settings: Sequence[str], seeds: int
) -> Mapping[str, list[float]]:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        files = [_record(task, seed, folder) for seed in range(seeds)]

        def play(options: str, seed: int) -> float:
            command = _peer(python, files[seed], options, f"--seed={seed}")
            return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

        return {one: list(pool.map(play, [one] * seeds, range(seeds))) for one in settings}


def _summed_up(values: Sequence[float]) -> str:
    return f"{statistics.fmean(values):.2f} ({', '.join(f'{value:.2f}' for value in values)})"


def _compare(python: str, name: str, task: str, seeds: int = 5) -> Iterator[str]:
    yield f"{name}, neural_bandit: {_summed_up(regrets(task, seeds))}"
    settings = _NEWS_SETTINGS if name == "news" else _TABLE_SETTINGS
    peer = _peer_regrets(python, task, settings, seeds)
    for options in sorted(peer, key=lambda options: sum(peer[options])):
        yield f"{name}, VW {options}: {_summed_up(peer[options])}"


def long_run() -> Iterator[str]:
    """A thousand days of news, with ten new articles on each."""
    for agent in ("neural_bandit", "linucb", "linear_ts"):
        command = [sys.executable, "-m", "benchmarks.play_days", "env=news", f"agent={agent}"]
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
        yield from (f"{agent}, {line}" for line in done.stdout.splitlines())


def drift() -> Iterator[str]:
    for agent in ("neural_bandit", "linucb", "linear_ts"):
        fixed = [(0.1, discount) for discount in (1, 0.95, 0.9, 0.85, 0.8)]
        for turn, discount in [(0, "null"), (0, 1), (0.1, "null"), *fixed]:
            task = f"env=news env.drift={turn} agent={agent} agent.discount={discount}"
            yield f"{task}: {_summed_up(regrets(task, seeds=3))}"


def regret(python: str, data: Path) -> Iterator[str]:
    for name, task in _tasks(data).items():
        yield from _compare(python, name, task)
    yield f"news, without arm features: {_summed_up(regrets('env=news env.show_features=false'))}"


def tables(python: str, data: Path) -> Iterator[str]:
    """Each CSV file in the folder `tables`, with its last column as the label."""
    for file in sorted(data.glob("tables/*.csv")):
        label = shlex.quote(f'env.label="{Table(file).names[-1]}"')
        task = f"env=classification {_path(file)} {label}"
        yield from _compare(python, file.stem, task, seeds=3)


def speed(python: str, data: Path) -> Iterator[str]:
    """Whole runs but for their first two days, against each of the peer's kinds of model."""
    turns = {"TURN_SECONDS": "0.2"}
    for name, task in _tasks(data).items():
        settings = _NEWS_SETTINGS[1:2] if name == "news" else _TABLE_SETTINGS[::5]
        ours = [sys.executable, "-m", "benchmarks.play_rlfw", "500", *shlex.split(task)]
        with tempfile.TemporaryDirectory() as folder:
            days = _record(task, 0, folder)
            peers = {f"VW {one}": _peer(python, days, one, "--warm-up=500") for one in settings}
            timings = race({k: Side(v, turns) for k, v in {"rlfw": ours, **peers}.items()})
        rate = timings.pop("rlfw").rate
        yield f"{name}, neural_bandit: {rate:,.0f} rows/s"
        for peer, timing in timings.items():
            yield f"{name}, {peer}: {timing.rate:,.0f} rows/s; ours is {rate / timing.rate:.2f}x"
