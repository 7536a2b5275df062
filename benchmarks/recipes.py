"""The Atari experiments: their scores, their times, and their curves beside published ones."""

import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import speed
from benchmarks.runs import Run, rlfw, run

# Times are also given for a machine on which Stable-Baselines3 makes this many steps a second.
_REFERENCE_RATE = 66
_MILLION = 1_000_000


def timed(experiment: str, seeds: int, peer_python: str, runs: Path) -> Iterator[str]:
    """The whole command, with the peer's speed just before and after."""
    before = None
    for seed in range(seeds):
        folder = runs / experiment / str(seed)
        if (record := folder / "timing.txt").exists():
            yield f"{record.read_text()} (from an earlier call; delete {folder} to run it again)"
            continue
        shutil.rmtree(folder, ignore_errors=True)  # A run that was stopped has no whole time.
        before = before or speed.peer_rate(peer_python)
        started = time.perf_counter()
        result = run(f"experiment={experiment} seed={seed}", folder)
        minutes = (time.perf_counter() - started) / 60
        after = speed.peer_rate(peer_python)
        scaled = minutes * (before + after) / 2 / _REFERENCE_RATE
        record.write_text(
            f"seed {seed}: {result.summary['eval_return']:.1f} in {minutes:.1f} minutes, with the "
            f"peer at {before:.0f} and {after:.0f} steps/s; {scaled:.1f} at {_REFERENCE_RATE}"
        )
        yield record.read_text()
        before = after


def _run_or_resume(experiment: str, runs: Path) -> Run:
    folder = runs / experiment / "0"
    if folder.exists():
        rlfw("resume", str(folder))
    else:
        run(f"experiment={experiment} seed=0", folder)
    return Run.read(folder)


def drq(runs: Path) -> Iterator[str]:
    yield f"Boxing, seed 0: {_run_or_resume('drq_100k', runs).summary['eval_return']:.1f}"


def dopamine(runs: Path) -> Iterator[str]:
    games = _run_or_resume("dopamine_dqn", runs).games()
    for end in (_MILLION, 2 * _MILLION):
        scores = [score for frame, score in games if end - _MILLION < frame <= end]
        yield f"the million up to {end:,}: {statistics.fmean(scores):.2f} over {len(scores)} games"
