"""The episodes that a buffer's steps belong to."""

import contextlib
import json
from pathlib import Path

import numpy as np

from rlfw.debug.inspection.findings import Episodes
from rlfw.debug.inspection.tally import Moments, Tally


def episodes(tally: Tally, n_step: int, metrics: Path | None, steps: range) -> Episodes:
    """Records name neither their env nor a raw score, so episodes come from the metrics."""
    logged = np.array(_logged(metrics, steps) if metrics else [], float).reshape(-1, 2)
    returns, lengths = Moments(), Moments()
    returns.add(logged[:, 0])
    lengths.add(logged[:, 1])
    return Episodes(
        terminated=tally.counts["terminated"],
        truncated=tally.counts["truncated"],
        n_step=n_step,
        logged=len(logged),
        returns=returns.spread(),
        lengths=lengths.spread(),
    )


def _logged(metrics: Path, steps: range) -> list[tuple[float, float]]:
    found = []
    with contextlib.suppress(OSError), metrics.open("rb") as lines:
        for line in lines:
            if b"train/return" not in line:
                continue
            # A run that is under way may be in the middle of a line.
            with contextlib.suppress(ValueError, KeyError, TypeError):
                row = json.loads(line)
                if steps.start <= row["step"] < steps.stop:
                    found.append((float(row["train/return"]), float(row["train/length"])))
    return found
