"""Times `rlfw report` on 1,000 made-up runs, and measures how often its statistics are right."""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlfw.core.types import Array
from rlfw.envs.atari_scores import BASELINES
from rlfw.report import bootstrap, significance
from rlfw.storage.manifest import Entry, Manifest
from rlfw.storage.run_folder import RunFolder

_TEMPLATE = Path(__file__).parents[1] / "tests/fixtures/0399c82/runs/rainbow"
_STEPS, _EPISODES, _EVALUATIONS = 1_000_000, 1000, 20
_TRIALS = 1000
_Draw = Callable[[np.random.Generator, int], Array]
_SHAPES: dict[str, _Draw] = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "two-peaked": lambda rng, size: rng.normal(size=size) + 6 * (rng.random(size) < 0.6),
}


def speed() -> Iterator[str]:
    for games, settings, seeds in ((1, 100, 10), (1, 1000, 1), (50, 4, 5)):
        with tempfile.TemporaryDirectory() as scratch:
            write_sweep(Path(scratch), list(BASELINES)[:games], settings, seeds)
            started = time.perf_counter()
            command = [sys.executable, "-m", "rlfw", "report", scratch]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            seconds = time.perf_counter() - started
            megabytes = Path(scratch, "report.html").stat().st_size / 1e6
        yield (
            f"{games} games x {settings:,} settings x {seeds} seeds: {seconds:.1f} s, "
            f"a page of {megabytes:.1f} MB"
        )


def coverage() -> Iterator[str]:
    """How often a 95% interval holds the true value."""
    for (shape, draw), tasks in itertools.product(_SHAPES.items(), (1, 10)):
        rng = np.random.default_rng(0)
        shifts = np.linspace(0, 2, tasks)
        many = [draw(rng, 400_000) + shift for shift in shifts]
        true_iqm = float(bootstrap.iqm(many))
        true_chance = np.mean(many[0] + 0.5 > draw(rng, 400_000))
        cells = []
        for seeds in (3, 5, 10, 20):
            held = np.zeros(2)
            for _ in range(_TRIALS):
                ours, theirs = ([draw(rng, seeds) + shift for shift in shifts] for _ in range(2))
                iqm = bootstrap.estimate(bootstrap.iqm, ours)
                chance = bootstrap.improvement([scores + 0.5 for scores in ours], theirs)
                held += _holds(iqm[1:], true_iqm), _holds(chance[1:], true_chance)
            cells.append("{} seeds {:.0%} / {:.0%}".format(seeds, *held / _TRIALS))
        yield f"{shape}, {tasks} tasks (IQM / improvement): {', '.join(cells)}"


def winners() -> Iterator[str]:
    """How often a winner is named, when one setting's normal scores are higher by `lead`."""
    rng = np.random.default_rng(0)
    for lead, settings in itertools.product((0, 1, 2), (2, 5, 20)):
        cells, limit = [], significance.threshold(settings)
        trials = _TRIALS if lead else 10 * _TRIALS  # Small rates need more.
        for seeds in (3, 5, 10, 20):
            named = 0
            for scores in rng.normal(size=(trials, settings, seeds)):
                scores[0] += lead
                leader, *rivals = scores[np.argsort(-bootstrap.iqm([scores]))]
                named += all(significance.p_value([leader], [rival]) <= limit for rival in rivals)
            cells.append(f"{seeds} seeds {named / trials:.1%}")
        yield f"a lead of {lead} SD among {settings} settings: {', '.join(cells)}"


def _holds(ends: Sequence[Any], truth: Any) -> bool:
    return bool(ends[0] <= truth <= ends[1])


def write_sweep(folder: Path, games: Sequence[str], settings: int, seeds: int) -> None:
    """Finished runs with a real run's config and summary, and about 1,400 lines of metrics."""
    config = RunFolder(_TEMPLATE).read_config()
    summary = RunFolder(_TEMPLATE).read_summary() | {"status": "finished", "steps": _STEPS}
    jobs = []
    for job, (game, setting, seed) in enumerate(
        itertools.product(games, range(settings), range(seeds))
    ):
        rate = (setting + 1) / 100_000
        own = config | {
            "seed": seed,
            "env": config["env"] | {"game": game},
            "agent": config["agent"] | {"learning_rate": rate},
        }
        varied = {"env.game": game, "agent.learning_rate": str(rate), "seed": str(seed)}
        jobs.append(Entry(job, varied, own))
        run = RunFolder(folder / str(job))
        run.path.mkdir()
        run.write_config(own)
        rows = list(_rows(np.random.default_rng(job), game, 0.5 + setting / settings))
        run.metrics_file.write_text("".join(json.dumps(row) + "\n" for row in rows))
        run.write_summary(summary | {"eval_return": rows[-1]["eval/mean_return"]})
    Manifest(overrides=[], jobs=jobs).write(folder)


def _rows(rng: np.random.Generator, game: str, skill: float) -> Iterator[dict[str, float]]:
    random, human = BASELINES[game]
    progress = np.arange(1, _EPISODES + 1) / _EPISODES
    level = rng.normal(skill, 0.2) * np.tanh(3 * progress) ** 2
    scores = random + (human - random) * rng.normal(level, 0.1, (11, _EPISODES)).T
    pace = rng.uniform(900, 1100)
    for episode, (score, *evaluation) in enumerate(scores.tolist(), 1):
        step = episode * _STEPS // _EPISODES
        when = {"step": step, "seconds": round(step / pace, 3)}
        yield when | {"train/return": score, "train/length": 1000}
        if episode % 5 == 0:
            yield when | {"learn/updates": step // 4, "learn/loss": 1 / episode}
        if episode % (_EPISODES // _EVALUATIONS) == 0:
            yield from (when | {"eval/return": each, "eval/length": 1000} for each in evaluation)
            yield when | {"eval/mean_return": sum(evaluation) / 10, "eval/episodes": 10}
