"""Estimates from logs of pages, against the known truth of a page with position effects."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import rlfw
from rlfw.agents.drawing import draw
from rlfw.core.types import Arms, Array, Decision, Observation
from rlfw.daily.pages import by_row, fill_slots, slot_propensities

_TRIALS, _PAGES, _ARMS, _SEGMENTS = 300, 4000, 10, 3
_ATTENTION = np.array([1, 0.6, 0.3])
_RATES = np.random.default_rng(0).uniform(0.02, 0.3, (_SEGMENTS, _ARMS))


def _log(seed: int, exploration: float) -> pa.Table:
    """The logger ranks by the rates of the wrong segment, but for some random slots."""
    rng, slots = np.random.default_rng(seed), len(_ATTENTION)
    segment = rng.integers(_SEGMENTS, size=_PAGES)

    def policy(observation: Observation) -> Decision:
        assert observation.arms is not None
        left = observation.arms.available
        greedy = np.eye(_ARMS)[(_RATES[segment - 1] * left).argmax(axis=1)]
        return draw(
            (1 - exploration) * greedy + exploration * left / left.sum(1, keepdims=True), rng
        )

    arms = Arms(ids=np.arange(_ARMS), available=np.ones((_PAGES, _ARMS), bool))
    page = fill_slots(policy, Observation(segment, arms), slots)
    rows, slot = by_row(page), np.tile(np.arange(slots), _PAGES)
    columns = {"segment": np.array([*"abc"])[segment.repeat(slots)], "action": rows.action}
    columns |= {"propensity": np.asarray(rows.propensity), "slot": slot + 1}
    columns |= {"page": np.arange(_PAGES).repeat(slots)}
    columns["slot_propensity"] = slot_propensities(page, arms.ids).ravel()
    rate = _RATES[segment.repeat(slots), rows.action] * _ATTENTION[slot]
    return pa.table(columns | {"reward": rng.binomial(1, rate)})


def _best_first(contexts: pa.Table) -> dict[int, Array]:
    segment = np.searchsorted([*"abc"], contexts["segment"].to_numpy())
    shares = 1e6 ** _RATES.argsort().argsort()[segment].astype(float)
    return dict(enumerate((shares / shares.sum(axis=1, keepdims=True)).T))


def coverage() -> Iterator[str]:
    best = float(np.mean(np.sort(_RATES)[:, ::-1][:, : len(_ATTENTION)] * _ATTENTION))
    truths = {"dr": best, "against_dr": _RATES.mean() * _ATTENTION.mean()}
    with tempfile.TemporaryDirectory() as folder:
        for exploration in (1.0, 0.3):
            file, found = Path(folder, "log.parquet"), []
            for seed in range(_TRIALS):
                pyarrow.parquet.write_table(_log(seed, exploration), file)
                found.append(
                    rlfw.evaluate(_best_first, file, ["columns.page=page"], against="uniform")
                )
            for name, (key, truth) in zip(
                ("the best page", "uniform"), truths.items(), strict=True
            ):
                mean = np.mean([one[key]["value"] for one in found])
                held = np.mean([one[key]["low"] <= truth <= one[key]["high"] for one in found])
                yield (
                    f"exploration {exploration:.0%}, {name}: truth {truth:.4f}, "
                    f"mean estimate {mean:.4f}, coverage {held:.1%}"
                )
