"""Goes through the rows that a neural bandit keeps to train on again."""

import numpy as np

from rlfw.core.state import State
from rlfw.debug.inspection.choice import worth_seeing
from rlfw.debug.inspection.findings import Age, Holding
from rlfw.debug.inspection.invariants import Checks, check_values
from rlfw.debug.inspection.remarks import remarks
from rlfw.debug.inspection.samples import sample_of
from rlfw.debug.inspection.subject import Subject
from rlfw.debug.inspection.tally import Tally

_COLUMNS = ("context", "action", "arm_features", "reward", "weight", "error")
_PAGE_BYTES = 2**20


def inspect_memory(memory: State, subject: Subject, today: int | None = None) -> Holding | None:
    """None unless `memory` is a bandit's. Only a daily model's rows have days, up to `today`."""
    if not all(isinstance(memory.get(name), np.ndarray) for name in _COLUMNS):
        return None
    checks, tally = Checks(), Tally(subject)
    lengths = {name: len(memory[name]) for name in _COLUMNS}
    size, most = min(lengths.values()), max(lengths.values())
    for name, length in lengths.items():
        checks.require("counts", length == most, f"{name} has {length:,} rows of {most:,}")
    columns = {name.replace("context", "observation"): memory[name][:size] for name in _COLUMNS}
    step = max(1, _PAGE_BYTES // max(1, memory["context"][:1].nbytes))
    for start in range(0, size, step):
        rows = {name: column[start : start + step] for name, column in columns.items()}
        check_values(checks, start, rows, subject)
        tally.add(rows)

    scores = subject.scores("memory")
    chosen = scores or worth_seeing(size, [(0, columns["reward"], np.zeros(0, bool))])
    samples = [
        sample_of(row, {name: one[row] for name, one in columns.items()}, scores.get(row), subject)
        for row in sorted({*chosen, *checks.positions()})
        if row < size
    ]
    age = None
    if today is not None and size:
        days = today - memory["day"]
        age = Age(unit="day", newest=int(days.min()), mean=days.mean(), oldest=int(days.max()))
    stands_for = columns["weight"].sum(where=np.isfinite(columns["weight"]))
    return Holding(
        size=size,
        capacity=subject.setting("agent.memory"),
        bytes={"records": sum(np.asarray(column).nbytes for column in memory.values())},
        counts={"stands_for": round(float(stands_for))},
        age=age,
        statistics=tally.statistics(),
        checks=checks.results(),
        remarks=list(remarks("memory", tally, samples, subject)),
        samples=samples,
    )
