"""Brings the state of a daily model from format 1 to format 2."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rlfw.core.state import Block, State, section
from rlfw.core.types import Array

_REGISTER, _WAITING = "intake/register", "intake/waiting"


@dataclass(frozen=True, eq=False)
class DerivedBlock:
    """An array that a migration makes once it is needed. The next version stores it."""

    source: Block | None
    make: Callable[[Any], Array]

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(None, lambda _: array)

    def load(self) -> Array:
        return self.make(self.source and self.source.load())


def state_to_2(state: State) -> State:
    """A ledger of format 1 has one array `[2, rows]` a day: keys, and hashes of the content."""
    ledger, heard = section(f"{_REGISTER}/ledger", state), section(f"{_WAITING}/heard", state)
    files = section(f"{_REGISTER}/files", state)
    replaced = (f"{_REGISTER}/ledger/", f"{_REGISTER}/files/", f"{_WAITING}/heard/")
    new = {name: value for name, value in state.items() if not name.startswith(replaced)}

    ledgers = {f"{_WAITING}/heard": heard}
    if state["config"]["columns"]["id"] is not None:
        ledgers[f"{_REGISTER}/ledger"] = ledger
    elif state["config"]["columns"]["time"] is not None:
        files = {day: DerivedBlock(block, operator.itemgetter(1)) for day, block in ledger.items()}
    for prefix, days in ledgers.items():
        for row, name in enumerate(("keys", "checks")):
            part = operator.itemgetter(row)
            new |= {f"{prefix}/{name}/{day}": DerivedBlock(one, part) for day, one in days.items()}
    new[f"{_REGISTER}/files"] = [[int(day), True] for day in files]
    new |= {f"{_REGISTER}/files/{number}": one for number, one in enumerate(files.values())}

    unscale = functools.partial(_unscaled, state["schema/columns"])
    for number, block in section(f"{_WAITING}/held", state).items():
        new[f"{_WAITING}/held/{number}"] = DerivedBlock(block, unscale)
    if dated := state.get("learner/agent/memory/day"):
        new["learner/agent/memory/unit"] = DerivedBlock(dated, unrecorded_units)
    positions = {"slots": [], "rewards": [], "pairs": [], "additive": False, "largest": 0.0}
    return without_decay_floor(new, "learner/agent") | {
        "schema/arms/reserved": 0,
        "schema/identity": [one | {"categories": []} for one in state["schema/columns"]],
        "schema/sources": {},
        "schema/left_out": {},
        "schema/unit": None,
        "schema/unverified": [],
        "schema/positions": positions,
    }


def unrecorded_units(days: Array) -> Array:
    """Format 1 did not say whose the rows in a neural bandit's memory are."""
    return np.ones(len(days), np.uint64)


def without_decay_floor(state: State, agent: str) -> State:
    """A neural bandit of format 1 goes on with the weight decay that it had."""
    name = f"{agent}/weight_decay"
    return state | ({name: state[name] | {"noise_powers": None}} if name in state else {})


def _unscaled(columns: list[dict[str, Any]], stream: Array) -> Array:
    """Pending rows had standardised numbers, and no unit, page or group."""
    import pyarrow as pa  # Here, since Arrow is slow to import.

    batch = pa.ipc.open_stream(pa.py_buffer(stream)).read_next_batch()
    cells = dict(zip(batch.schema.names, batch.columns, strict=True))
    for column in (column for column in columns if column["kind"] == "number"):
        values = cells[name := f"feature:{column['name']}"].to_numpy().astype(np.float64)
        cells[name] = values * column["deviation"] + column["mean"]
    cells["slot_propensity"] = np.full(len(batch), np.nan)
    added = {"unit": np.uint64, "page": np.uint64, "depth": np.int32, "group": np.int8}
    batch = pa.record_batch(cells | {name: np.zeros(len(batch), t) for name, t in added.items()})
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)
