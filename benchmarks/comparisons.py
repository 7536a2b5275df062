"""How often the interval of a lift over another policy, or over the best arm, holds the truth."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import rlfw

_TRIALS, _ROWS, _ARMS = 500, 5000, 5
_RATES = 0.05 + 0.15 * np.eye(_ARMS)
"""`[segments, arms]`. Each segment has a favourite arm, so all single arms earn the same."""


def _log(seed: int, exploration: float) -> pa.Table:
    """The logger mostly takes arm 0. Two rules each know the favourites of two segments."""
    rng, shares = np.random.default_rng(seed), np.full(_ARMS, exploration / _ARMS)
    shares[0] += 1 - exploration
    segment, action = rng.integers(_ARMS, size=_ROWS), rng.choice(_ARMS, _ROWS, p=shares)
    other = (segment + 1) % _ARMS
    columns = {"action": action, "propensity": shares[action]}
    columns["reward"] = (rng.random(_ROWS) < _RATES[segment, action]).astype(int)
    columns["first"] = np.where(segment < 2, segment, other)
    columns["second"] = np.where(segment > 2, segment, other)
    return pa.table(columns)


def coverage() -> Iterator[str]:
    gain = 0.15 * (2 - 1) / _ARMS  # A single arm is the favourite of one segment.
    truths = {"an equal rule": 0.0, "uniform": gain, "the best arm": gain}
    with tempfile.TemporaryDirectory() as folder:
        for exploration in (1.0, 0.25):
            held, false, file = dict.fromkeys(truths, 0), 0, Path(folder, "log.parquet")
            for seed in range(_TRIALS):
                pyarrow.parquet.write_table(_log(seed, exploration), file)
                found = rlfw.evaluate("column:first", file, against="column:second")
                false += found["verdict"] == "better"
                lifts = (one["lift"] for one in (found, *found["baselines"].values()))
                for name, lift in zip(truths, lifts, strict=True):
                    held[name] += lift["low"] <= truths[name] <= lift["high"]
            shares = ", ".join(f"over {name} {n / _TRIALS:.1%}" for name, n in held.items())
            yield f"exploration {exploration:.0%}: {shares}; false better {false / _TRIALS:.1%}"
