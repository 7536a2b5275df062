"""What a sweep costs: its time in parallel, its memory over many jobs, and a dead W&B server."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

_TINY = "env=cartpole run.steps=2000 eval.episodes=1"


def _command(overrides: str, folder: str) -> list[str]:
    return [sys.executable, "-m", "rlfw", "run", f"run.dir='{folder}'", *overrides.split()]


def _seconds(overrides: str, **environment: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = _command(overrides, folder)
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        return time.perf_counter() - started


def parallel() -> Iterator[str]:
    """Whole commands, in the order ABBA, so that a drift in the machine's speed cancels."""
    seconds: dict[str, list[float]] = {"serial": [], "parallel": []}
    for name in ("serial", "parallel", "parallel", "serial"):
        seconds[name].append(_seconds(f"-m env=cartpole seed=0,1,2,3 launcher={name}"))
        yield f"launcher={name}: {seconds[name][-1]:.0f} s"
    yield f"{sum(seconds['serial']) / sum(seconds['parallel']):.2f}x sooner in parallel"


def memory() -> Iterator[str]:
    """The peak, during each job, of the resident memory of all of a sweep's processes added up."""
    peaks: dict[int, int] = {}
    with tempfile.TemporaryDirectory() as folder:
        command = _command(f"-m {_TINY} seed=range(50)", folder)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            root = psutil.Process(process.pid)
            while process.poll() is None:
                begun = len(list(Path(folder).glob("[0-9]*")))
                with contextlib.suppress(psutil.Error):
                    everyone = (root, *root.children(recursive=True))
                    size = sum(one.memory_info().rss for one in everyone)
                    peaks[begun] = max(size, peaks.get(begun, 0))
                time.sleep(0.1)
        own = [json.loads(Path(folder, f"{n}/summary.json").read_text()) for n in range(50)]
    for first in (1, 21, 41):
        whole = max(peaks[job] for job in range(first, first + 10))
        alone = max(summary["peak_rss_bytes"] for summary in own[first - 1 : first + 9])
        yield f"jobs {first} to {first + 9}: {whole / 1e6:,.0f} MB, and a job {alone / 1e6:,.0f} MB"


def dead_server() -> Iterator[str]:
    """A short run is the worst case, since a long one trains while its client waits."""
    plain = _seconds(f"{_TINY} wandb.mode=disabled")
    for name in ("a closed port", "a server that never answers"):
        with socket.socket() as port:
            port.bind(("127.0.0.1", 0))
            if "server" in name:
                port.listen()
            url = f"http://127.0.0.1:{port.getsockname()[1]}"
            slow = _seconds(
                f"{_TINY} wandb.mode=online", WANDB_BASE_URL=url, WANDB_API_KEY="0" * 40
            )
        yield f"{name}: {slow:.1f} s, or {slow - plain:.1f} s more than without W&B"
