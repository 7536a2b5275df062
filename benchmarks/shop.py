"""A shop in a closed loop: 8 offers, 4 segments, 4,000 rows a day and 2% clicks."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import rlfw
from benchmarks.daily import daily
from rlfw.core.types import Array

_OFFERS, _SEGMENTS, _ROWS, _DAYS, _SEEDS = 8, 4, 4000, 20, 8
_CASES = {
    "clicks, with a swap after day 10": (
        "agent.discount=null",
        "agent.discount=1",
        "agent.discount=0.5",
        "agent.discount=0.7",
    ),
    "revenue, with one order in 200 that is 200 times as large": (
        "agent.outliers=share",
        "agent.outliers=keep",
    ),
}


def play(folder: Path, seed: int, setting: str, *, revenue: bool) -> Array:
    """Each day's regret, where the uniform policy has 100."""
    rng, model, regrets = np.random.default_rng(seed), str(folder / "model"), []
    rates = np.exp(rng.normal(0, 0.35, _OFFERS) + rng.normal(0, 0.35, (_SEGMENTS, _OFFERS)))
    rates *= 0.02 / rates.mean()
    for day in range(_DAYS):
        if day == _DAYS // 2 and not revenue:
            best, worst = rates.mean(0).argmax(), rates.mean(0).argmin()
            rates[:, [best, worst]] = rates[:, [worst, best]]
        segment = rng.integers(_SEGMENTS, size=_ROWS)
        rows = pa.table(
            {"segment": np.char.add("s", segment.astype(str)), "age": rng.normal(40, 10, _ROWS)}
        )
        if not day:
            pyarrow.csv.write_csv(rows, sample := folder / "sample.csv")
            offers = ",".join(map(str, range(_OFFERS)))
            daily("init", model, str(sample), "--actions", offers, setting, f"seed={seed}")
        decisions = rlfw.load_model(model).act_table(rows, seed=day)
        own = rates[segment]
        rate = own[np.arange(_ROWS), decisions["action"].cast(pa.int64())]
        regrets.append(100 * np.sum(own.max(1) - rate) / np.sum(own.max(1) - own.mean(1)))
        reward = (rng.random(_ROWS) < rate).astype(float)
        if revenue:
            reward *= rng.lognormal(3.5, 0.6, _ROWS) * np.where(rng.random(_ROWS) < 0.005, 200, 1)
        log = pa.table(
            [*rows, *decisions, reward], [*rows.schema.names, *decisions.schema.names, "reward"]
        )
        pyarrow.csv.write_csv(log, file := folder / f"{day}.csv")
        daily("train", model, str(file))
    return np.array(regrets)


def regrets() -> Iterator[str]:
    for case, settings in _CASES.items():
        for setting in settings:
            runs = []
            for seed in range(_SEEDS):
                with tempfile.TemporaryDirectory() as folder:
                    runs.append(play(Path(folder), seed, setting, revenue="revenue" in case))
            days = np.mean(runs, axis=0)
            figures = f"day 10 {days[9]:.0f}, day 15 {days[14]:.0f}, all days {days.mean():.1f}"
            yield f"{case}, {setting}: {figures}"
