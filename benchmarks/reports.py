"""Times `rlfw report` on 1,000 made-up runs, and measures how often its statistics are right."""

import collections
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from rlfw.core.types import Array
from rlfw.envs.atari_scores import BASELINES
from rlfw.report import statistics
from rlfw.report.rankings import STATISTICS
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
    """How often a 95% interval holds the true value, of the trials that give one."""
    for (shape, draw), tasks in itertools.product(_SHAPES.items(), (1, 2, 10)):
        rng = np.random.default_rng(0)
        shifts = np.linspace(0, 2, tasks)
        many = [draw(rng, 400_000) + shift for shift in shifts]
        names = STATISTICS if tasks > 1 else ("iqm", "mean")
        truths = {name: float(STATISTICS[name](many)) for name in names}
        truths["improvement"] = float(np.mean(many[0] + 0.5 > draw(rng, 400_000)))
        for seeds in (3, 5, 10, 20, 50):
            held: dict[str, list[bool]] = collections.defaultdict(list)
            for _ in range(_TRIALS):
                ours, theirs = ([draw(rng, seeds) + shift for shift in shifts] for _ in range(2))
                found = {name: statistics.estimate(STATISTICS[name], ours) for name in names}
                found["improvement"] = statistics.probability_of_improvement(
                    [one + 0.5 for one in ours], theirs
                )
                for name, (_, low, high) in found.items():
                    if low is not None and high is not None:
                        held[name].append(low <= truths[name] <= high)
            cells = ", ".join(f"{name} {np.mean(hits):.1%}" for name, hits in held.items())
            yield f"{shape}, {tasks} tasks, {seeds} seeds: {cells}"


def winners() -> Iterator[str]:
    """How often a winner is named, when the first setting's scores are higher by `lead`."""
    cases = [("normal", lead, count, 1) for lead in (0, 1, 2, 4) for count in (2, 5, 20)]
    cases += [("skewed", 0, 2, 1), ("two-peaked", 0, 2, 1), ("normal", 0, 2, 5)]
    rng = np.random.default_rng(0)
    for shape, lead, settings, spread in cases:
        cells = []
        trials = _TRIALS if lead else 10 * _TRIALS  # Small rates need more.
        for seeds in (3, 5, 10, 20):
            named = 0
            for _ in range(trials):
                scores = _SHAPES[shape](rng, settings * seeds).reshape(settings, seeds)
                scores[0] = spread * scores[0] + lead
                leader, *rivals = scores[np.argsort(-statistics.iqm([scores]))]
                p_values = (statistics.p_value([leader], [rival]) for rival in rivals)
                named += all(p <= statistics.THRESHOLD for p in p_values)
            cells.append(f"{seeds} seeds {named / trials:.1%}")
        case = f"{shape}, a lead of {lead} SD, {spread}x the spread, {settings} settings"
        yield f"{case}: {', '.join(cells)}"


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
