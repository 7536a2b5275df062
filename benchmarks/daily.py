"""`rlfw daily`: a long day, one decision, and thirty days of news."""

import contextlib
import io
import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

import rlfw
from benchmarks.news_site import Site
from rlfw.cli.main import main
from rlfw.core.types import Regret
from rlfw.daily.store import Store
from rlfw.tables.table import Table
from rlfw.tables.writing import table_writer

_COLUMNS = ("columns.id=id", "columns.time=time")
_BLOCK_ROWS = 100_000
# A child's rusage would include the peak of this process, from which it is forked.
_MEASURED = """
import sys, rlfw.cli.main
status = rlfw.cli.main.main()
print(*(line for line in open("/proc/self/status") if line.startswith("VmHWM")))
sys.exit(status)
"""


def daily(*arguments: str) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        if main(["daily", *arguments]):
            raise RuntimeError(f"rlfw daily {' '.join(arguments)} failed.")


def _rows(first: int, count: int, total: int, arms: int) -> pa.Table:
    """50 columns: five of the log's own, 35 numbers, and ten with 12 categories each."""
    rng, number = np.random.default_rng(first), first + np.arange(count)
    numbers, action = rng.standard_normal((35, count)).round(4), rng.integers(arms, size=count)
    chance = 1 / (1 + np.exp(2.5 - numbers[action % 35, np.arange(count)]))
    seconds = np.datetime64("2026-01-01") + (number * 86_400 // total).astype("m8[s]")
    columns = {
        "id": np.char.add("request-", number.astype(str)),
        "time": seconds.astype(str),
        "action": np.char.add("story-", action.astype(str)),
        "propensity": np.full(count, 1 / arms),
        "reward": (rng.random(count) < chance).astype(int),
    }
    words = np.array([f"kind {letter}" for letter in "abcdefghijkl"])
    columns |= {f"number_{n}": values for n, values in enumerate(numbers)}
    return pa.table(columns | {f"word_{n}": rng.choice(words, count) for n in range(10)})


def write_day(file: Path, rows: int, arms: int) -> None:
    with file.open("wb") as stream, table_writer(stream, file.name) as write:
        for first in range(0, rows, _BLOCK_ROWS):
            write(_rows(first, min(_BLOCK_ROWS, rows - first), rows, arms))


def _train(model: Path, *arguments: object) -> tuple[float, int]:
    """The seconds and the peak bytes of the whole command, in a process of its own."""
    command = [sys.executable, "-c", _MEASURED, "daily", "train", *map(str, (model, *arguments))]
    started = time.perf_counter()
    printed = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - started, 1024 * int(printed.split()[-2])


def scale() -> Iterator[str]:
    for rows in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as folder:
            write_day(log := Path(folder, "day.csv"), rows, arms=100)
            seconds, peak = _train(Path(folder, "model"), log, *_COLUMNS)
            yield f"{rows:,} rows: {seconds:.0f} s, {peak / 1e9:.2f} GB at the peak"


def formats() -> Iterator[str]:
    """Reads a million rows into checked numbers and categories."""
    for name in ("day.csv", "day.jsonl", "day.parquet"):
        with tempfile.TemporaryDirectory() as folder:
            write_day(log := Path(folder, name), 1_000_000, arms=100)
            started = time.perf_counter()
            for chunk in Table(log).chunks():
                for column in chunk.columns:
                    (chunk.numbers if column.startswith("number") else chunk.categories)(column)
            yield f"{name}: {time.perf_counter() - started:.1f} s"


def many_ids() -> Iterator[str]:
    """One more day of 20,000 rows. The earlier days' ids are random, as their hashes would be."""
    with tempfile.TemporaryDirectory() as folder:
        write_day(first := Path(folder, "first.csv"), 2000, arms=100)
        with (
            (last := Path(folder, "last.csv")).open("wb") as stream,
            table_writer(stream, last.name) as write,
        ):
            write(_rows(10**6, 20_000, 10**6, arms=100))
        for agent, days in itertools.product(("neural_bandit", "linucb"), (1, 30)):
            model, rng = Path(folder, f"{agent}-{days}"), np.random.default_rng(0)
            _train(model, first, *_COLUMNS, f"agent={agent}", "columns.features=[number_0,word_0]")
            store = Store(model)
            version = store.read()
            for day, part in itertools.product(range(days), ("keys", "checks")):
                hashes = np.sort(rng.integers(2**64, size=10**6, dtype=np.uint64))
                version.state.update(store.stored({f"intake/register/ledger/{part}/{day}": hashes}))
            store.write(version)
            yield f"{agent}, {days}M ids: {_train(model, last)[0]:.1f} s"


def many_arms() -> Iterator[str]:
    """Two days of 20,000 rows with 2,000 arms, ten numbers and a column of 12 categories."""
    features = f"columns.features=[{','.join(f'number_{n}' for n in range(10))},word_0]"
    with tempfile.TemporaryDirectory() as folder:
        with (
            (log := Path(folder, "log.csv")).open("wb") as stream,
            table_writer(stream, log.name) as write,
        ):
            write(_rows(0, 40_000, 20_000, arms=2000))
        for agent in ("neural_bandit", "linucb", "linear_ts"):
            seconds, _ = _train(
                model := Path(folder, agent), log, *_COLUMNS, features, f"agent={agent}"
            )
            loaded, started = rlfw.load_model(model), time.perf_counter()
            loaded.act_table(_rows(0, 5000, 5000, arms=1))
            acting = time.perf_counter() - started
            yield f"{agent}: train {seconds:.1f} s; 5,000 decisions {acting:.1f} s"


def latency() -> Iterator[str]:
    agents = ("agent=neural_bandit", "agent.exploration=thompson", "agent=linear_ts")
    with tempfile.TemporaryDirectory() as folder:
        write_day(log := Path(folder, "day.csv"), 20_000, arms=100)
        rows = _rows(10**6, 2000, 10**7, 100).to_pylist()
        for number, agent in enumerate(agents):
            daily("train", f"{folder}/{number}", str(log), *_COLUMNS, agent)
            model, times = rlfw.load_model(f"{folder}/{number}"), []
            for row in rows:
                started = time.perf_counter()
                model.act(row)
                times.append(1000 * (time.perf_counter() - started))
            median, tail = np.percentile(times, [50, 99])
            yield f"{agent}: median {median:.2f} ms, 99th percentile {tail:.2f} ms"


def news() -> Iterator[str]:
    regrets = []
    for seed in range(3):
        with tempfile.TemporaryDirectory() as folder:
            site, models = Site(Path(folder), 1000, seed), (f"{folder}/each", f"{folder}/once")
            site.run(daily, models[0], 30)
            site.train_at_once(daily, models[1])
            weights = {Store(Path(one)).read().state["learner/weights_sha256"] for one in models}
        regrets.append(sum(site.regrets, Regret()).normalized or 0.0)
        same = "the same weights" if len(weights) == 1 else "OTHER weights"
        yield f"seed {seed}: normalised regret {regrets[-1]:.1f}; one call gives {same}"
    yield f"mean: {statistics.fmean(regrets):.1f} (uniform: 100)"
