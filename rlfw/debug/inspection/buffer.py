"""Summarises and checks a saved buffer, or a neural bandit's memory, one page at a time."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rlfw.core.state import State, section
from rlfw.core.types import Array, flat_rows
from rlfw.debug.inspection.checks import Checks, check_values, notes
from rlfw.debug.inspection.findings import Age, BufferSummary, Note, RunInfo, Sample
from rlfw.debug.inspection.frames import SavedFrames, StackChecks
from rlfw.debug.inspection.recording import rows_to_show
from rlfw.debug.inspection.statistics import Columns, RunningStatistics

_STACKS = ("observation", "next_observation")
_FIELDS = {*_STACKS, "action", "reward", "discount", "terminated", "truncated"}
_KNOWN = re.compile(r"pages|added|dropped|rng|(windows|frames|records|priorities)/.*")
_MEMORY_COLUMNS = ("context", "action", "arm_features", "reward", "weight", "error")
_PAGE_BYTES = 2**20


def has_records(state: Mapping[str, Any]) -> bool:
    """Whether a buffer's state has the layout that rlfw's own buffers save."""
    if not {"pages", "added", "dropped", "windows/open"} <= set(state):
        return False
    waiting = state["windows/open"]
    names = waiting.dtype.names if isinstance(waiting, np.ndarray) else None
    return {name.partition("/")[0] for name in names or ()} >= _FIELDS


class SavedBuffer:
    """A buffer's saved state, for which `has_records` holds."""

    def __init__(self, state: Mapping[str, Any], info: RunInfo) -> None:
        self._state, self._info, self._checks = state, info, Checks()
        self._waiting = state["windows/open"]
        self._first, self._added = state["pages"][0], state["added"]
        self._frames = [
            SavedFrames(state, name, shape, self._checks)
            for name, shape in (info.named_shapes or {"": info.observation_shape}).items()
            if f"frames{name}/store/count" in state
        ]

    def inspect(self, step: int, disk_bytes: int, metrics: Path | None) -> BufferSummary:
        info, frames, waiting = self._info, self._frames, len(self._waiting)
        totals, capacity = self._scan(), info.setting("buffer.capacity")
        size = totals.counts["rows"]
        self._check_counts(size, capacity)
        self._check_priorities(size)
        samples = self._samples(size)
        held = range(step - size - waiting + 1, step + 1)
        age = Age(unit="step", newest=waiting, mean=waiting + (size - 1) / 2, oldest=len(held) - 1)
        counts = {"added": self._added, "dropped": self._state["dropped"], "waiting": waiting}
        sizes = {"records": size * self._waiting.dtype.itemsize}
        if frames:
            counts["frames"] = sum(one.count for one in frames)
            sizes["frames"] = sum(one.nbytes for one in frames)
        return BufferSummary(
            size=size,
            capacity=capacity,
            bytes=sizes | {"disk": disk_bytes},
            counts=counts,
            age=age if size else None,
            statistics=totals.statistics(),
            episodes=totals.episodes(metrics, held) if size and info.sequential else None,
            checks=self._checks.results(),
            remarks=[*notes("buffer", totals, samples, info), *self._buffer_notes(size)],
            samples=samples,
        )

    def _page(self, start: int) -> Columns:
        """Reads a page of records. A page that is missing or of another dtype has no rows."""
        name, kind = f"records/{start}", self._waiting.dtype
        page = self._state.get(name)
        if not isinstance(page, np.ndarray) or page.dtype != kind or page.ndim != 1:
            page = self._waiting[:0]
        return {field: page[field] for field in kind.names}

    def _pages(self) -> Iterator[tuple[int, Columns]]:
        return ((start - self._first, self._page(start)) for start in self._state["pages"])

    def _scan(self) -> RunningStatistics:
        info, frames, checks = self._info, self._frames, self._checks
        totals, stacks = RunningStatistics(info), [StackChecks(one, info, checks) for one in frames]
        ends = [*self._state["pages"][1:], self._added]
        for (start, rows), end in zip(self._pages(), ends, strict=True):
            found, due = len(rows["action"]), end - self._first - start
            fault = f"records/{self._first + start} has {found:,} records in place of {due:,}"
            checks.require("counts", found == due, fault)
            check_values(checks, start, rows, info)
            for one in stacks:
                one.add(start, rows)
            if found:
                totals.add(self._comparable(rows), pictures=bool(frames))
        return totals

    def _comparable(self, rows: Columns) -> Columns:
        """Gives each row one observation and one next observation, with pictures as hashes."""
        hashes = {
            name: one.fingerprints(rows[name]) for one in self._frames for name in one.columns
        }
        columns = {**rows, **hashes}
        for field in _STACKS if self._info.named_shapes else ():
            columns[field] = flat_rows(section(field, columns))
        return columns

    def _check_counts(self, size: int, capacity: int | None) -> None:
        require, dropped = self._checks.require, self._state["dropped"]
        if capacity is not None:
            require("counts", size <= capacity, f"{size:,} records in a capacity of {capacity:,}")
        # `dropped` may exceed `added`, which starts again after a resume without the buffer.
        require("counts", dropped >= 0, f"dropped is {dropped:,}")
        most, waiting = self._info.num_envs * (self._info.n_step - 1), len(self._waiting)
        require("counts", waiting <= most, f"{waiting:,} open n-step windows, of at most {most:,}")

    def _check_priorities(self, size: int) -> None:
        if (masses := self._state.get("priorities/masses")) is not None:
            fault = f"{len(masses):,} priorities for {size:,} records"
            self._checks.require("counts", len(masses) == size, fault)
            unusable = ~(np.isfinite(masses) & (masses > 0))
            self._checks.rows("priority", 0, unusable, lambda row: f"its mass is {masses[row]:g}")

    def _samples(self, size: int) -> list[Sample]:
        scores = self._info.scores("buffer")
        blocks = (
            (start, rows["reward"], rows["terminated"] | rows["truncated"])
            for start, rows in self._pages()
        )
        wanted = sorted({*(scores or rows_to_show(size, blocks)), *self._checks.positions()})
        starts, samples = self._state["pages"], []
        for position in wanted:
            start = starts[np.searchsorted(starts, self._first + position, "right") - 1]
            rows, index = self._page(start), self._first + position - start
            if 0 <= index < len(rows["action"]):
                row = {name: column[index] for name, column in rows.items()}
                score = scores.get(position)
                samples.append(_sample(position, row, score, self._info, self._frames))
        return samples

    def _buffer_notes(self, size: int) -> Iterator[Note]:
        if not size:
            why = ": this agent empties it each time that it learns" if self._info.drains else ""
            yield Note("empty", f"The buffer is empty{why}.")
        if more := sorted({n.split("/")[0] for n in self._state if not _KNOWN.fullmatch(n)}):
            yield Note("unread", f"The buffer also stores {', '.join(more)}, which is not checked.")


def inspect_memory(memory: State, info: RunInfo, today: int | None = None) -> BufferSummary | None:
    """Summarises the rows that a neural bandit keeps, or returns None for any other `memory`.

    Only a daily model's rows have days, which count up to `today`.
    """
    if not all(isinstance(memory.get(name), np.ndarray) for name in _MEMORY_COLUMNS):
        return None
    checks, totals = Checks(), RunningStatistics(info)
    lengths = {name: len(memory[name]) for name in _MEMORY_COLUMNS}
    size, most = min(lengths.values()), max(lengths.values())
    for name, length in lengths.items():
        checks.require("counts", length == most, f"{name} has {length:,} rows of {most:,}")
    columns = {
        name.replace("context", "observation"): memory[name][:size] for name in _MEMORY_COLUMNS
    }
    step = max(1, _PAGE_BYTES // max(1, memory["context"][:1].nbytes))
    for start in range(0, size, step):
        rows = {name: column[start : start + step] for name, column in columns.items()}
        check_values(checks, start, rows, info)
        totals.add(rows)

    scores = info.scores("memory")
    chosen = scores or rows_to_show(size, [(0, columns["reward"], np.zeros(0, bool))])
    samples = [
        _sample(row, {name: one[row] for name, one in columns.items()}, scores.get(row), info)
        for row in sorted({*chosen, *checks.positions()})
        if row < size
    ]
    age = None
    if today is not None and size:
        days = today - memory["day"]
        age = Age(unit="day", newest=int(days.min()), mean=days.mean(), oldest=int(days.max()))
    stands_for = columns["weight"].sum(where=np.isfinite(columns["weight"]))
    return BufferSummary(
        size=size,
        capacity=info.setting("agent.memory"),
        bytes={"records": sum(np.asarray(column).nbytes for column in memory.values())},
        counts={"stands_for": round(float(stands_for))},
        age=age,
        statistics=totals.statistics(),
        checks=checks.results(),
        remarks=list(notes("memory", totals, samples, info)),
        samples=samples,
    )


def _sample(
    position: int,
    row: Columns,
    scores: Array | None,
    info: RunInfo,
    frames: Sequence[SavedFrames] = (),
) -> Sample:
    action = row["action"].tolist()
    # A bandit's row is a whole episode, so these say nothing.
    idle = () if info.sequential else ("next_observation", "discount", "terminated", "truncated")
    fields = {name: value for name, value in row.items() if name not in ("action", *idle)}
    pictures = {
        n: one.stack(int(fields.pop(n))) for one in frames for n in one.columns if n in fields
    }
    vector = isinstance(action, list)
    name = ", ".join(f"{x:.3g}" for x in action) if vector else info.action_name(action)
    actions = range(info.num_actions) if info.num_actions else [action]
    return Sample(
        position=position,
        action=action,
        action_name=name,
        values={name: value.item() for name, value in fields.items() if not value.ndim},
        vectors={name: one.flatten() for name, one in fields.items() if one.ndim and one.size},
        pictures=pictures,
        scores={}
        if scores is None or vector
        else dict(zip(actions, scores.tolist(), strict=False)),
    )
