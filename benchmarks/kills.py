"""Kills runs at random moments, resumes them, and compares their endings with an unbroken run's."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_KILLS = 30
_AT_ONCE = 2
_RLFW = [sys.executable, "-m", "rlfw"]
# Sticky actions, a buffer that wraps, and so many checkpoints that kills often land in one.
_RUN = """env=breakout env.max_frames=1000 agent.network=small agent.hidden_units=[64]
    agent.learning_starts=200 agent.train_every=8 agent.target_every=400 buffer.capacity=2000
    run.steps=4000 run.log_every=300 run.threads=1 device=cpu eval.every=1500 eval.episodes=2
    checkpoint.every=48"""


def kills() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(_AT_ONCE) as pool:
        unbroken = Path(scratch, "unbroken")
        with _start(unbroken):
            started = time.monotonic()
        duration, expected = time.monotonic() - started, _ending(unbroken)
        folders = [Path(scratch, str(number)) for number in range(_KILLS)]
        moments = Counter(pool.map(lambda folder: _kill_and_resume(folder, duration), folders))
        identical = sum(_ending(folder) == expected for folder in folders)
    yield f"{_KILLS} kills, {identical} identical endings"
    yield ", ".join(f"{count} {moment}" for moment, count in moments.most_common())


def _start(folder: Path) -> "subprocess.Popen[bytes]":
    """Returns once the run has its folder, which is before it imports TensorFlow."""
    command = [*_RLFW, "run", *_RUN.split(), f"run.dir='{folder}'"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    while not (folder / "config.yaml").exists() and process.poll() is None:
        time.sleep(0.01)
    return process


def _kill_and_resume(folder: Path, duration: float) -> str:
    with _start(folder) as process:
        time.sleep(random.Random(folder.name).uniform(0, duration))
        process.kill()
    if (folder / "checkpoints/.partial").exists():
        moment = "in a save"
    elif not any(folder.glob("checkpoints/*-step-*")):
        moment = "before the first checkpoint"
    elif json.loads((folder / "summary.json").read_text())["status"] == "finished":
        moment = "while exiting"
    else:
        moment = "between saves"
    subprocess.run([*_RLFW, "resume", str(folder)], check=True, stdout=subprocess.DEVNULL)
    return moment


def _ending(folder: Path) -> object:
    """The weights, the best policy, and every line of the metrics but for its time."""
    summary = json.loads((folder / "summary.json").read_text())
    lines = (folder / "metrics.jsonl").read_text().splitlines()
    rows = [json.loads(line) | {"seconds": None} for line in lines]
    return summary["status"], summary["weights_sha256"], summary["best_step"], rows
