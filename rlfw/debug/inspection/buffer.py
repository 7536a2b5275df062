"""Goes through the saved state of a `RecordBuffer`, one page at a time."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rlfw.core.state import State
from rlfw.core.types import Array
from rlfw.debug.inspection.checks import Checks, check_values, remarks
from rlfw.debug.inspection.choice import worth_seeing
from rlfw.debug.inspection.findings import Age, Holding, Remark, Sample
from rlfw.debug.inspection.frames import STORE, SavedFrames, StackChecks
from rlfw.debug.inspection.statistics import Columns, Tally, episodes
from rlfw.debug.inspection.subject import Subject

STACKS = ("observation", "next_observation")
_FIELDS = {*STACKS, "action", "reward", "discount", "terminated", "truncated"}
_KNOWN = re.compile(r"pages|added|dropped|rng|(windows|frames|records|priorities)/.*")


def has_records(state: Mapping[str, Any]) -> bool:
    """Whether it is laid out as `RecordBuffer.iter_state` does it."""
    if not {"pages", "added", "dropped", "windows/open"} <= set(state):
        return False
    waiting = state["windows/open"]
    return isinstance(waiting, np.ndarray) and set(waiting.dtype.names or ()) >= _FIELDS


class SavedBuffer:
    def __init__(self, state: Mapping[str, Any], subject: Subject) -> None:
        self._state, self._subject, self._checks = state, subject, Checks()
        self._waiting = state["windows/open"]
        self._first, self._added = state["pages"][0], state["added"]
        self._frames = None
        if f"{STORE}/count" in state:
            self._frames = SavedFrames(state, subject.observation_shape, self._checks)

    def inspect(self, step: int, disk_bytes: int, metrics: Path | None) -> Holding:
        subject, frames, waiting = self._subject, self._frames, len(self._waiting)
        tally, capacity = self._scan(), subject.setting("buffer.capacity")
        size = tally.counts["rows"]
        self._check_counts(size, capacity)
        self._check_priorities(size)
        samples = self._samples(size)
        held = range(step - size - waiting + 1, step + 1)
        age = Age(unit="step", newest=waiting, mean=waiting + (size - 1) / 2, oldest=len(held) - 1)
        counts = {"added": self._added, "dropped": self._state["dropped"], "waiting": waiting}
        ended = episodes(tally, subject.n_step, metrics, held) if subject.sequential else None
        return Holding(
            size=size,
            capacity=capacity,
            bytes={
                "records": size * self._waiting.dtype.itemsize,
                **({"frames": frames.nbytes} if frames else {}),
                "disk": disk_bytes,
            },
            counts=counts | ({"frames": frames.count} if frames else {}),
            age=age if size else None,
            statistics=tally.statistics(),
            episodes=ended if size else None,
            checks=self._checks.results(),
            remarks=[*remarks("buffer", tally, samples, subject), *self._own_remarks(size)],
            samples=samples,
        )

    def _page(self, start: int) -> Columns:
        """Without rows, if it is missing or is of another kind."""
        name, kind = f"records/{start}", self._waiting.dtype
        page = self._state.get(name)
        if not isinstance(page, np.ndarray) or page.dtype != kind or page.ndim != 1:
            page = self._waiting[:0]
        return {field: page[field] for field in kind.names}

    def _pages(self) -> Iterator[tuple[int, Columns]]:
        return ((start - self._first, self._page(start)) for start in self._state["pages"])

    def _scan(self) -> Tally:
        subject, frames, checks = self._subject, self._frames, self._checks
        tally, stacks = Tally(subject), frames and StackChecks(frames, subject, checks)
        ends = [*self._state["pages"][1:], self._added]
        for (start, rows), end in zip(self._pages(), ends, strict=True):
            found, due = len(rows["action"]), end - self._first - start
            fault = f"records/{self._first + start} has {found:,} records in place of {due:,}"
            checks.require("counts", found == due, fault)
            check_values(checks, start, rows, subject)
            if frames and stacks:
                stacks.add(start, rows)
                rows = {**rows, **{name: frames.fingerprints(rows[name]) for name in STACKS}}
            tally.add(rows, pictures=frames is not None)
        return tally

    def _check_counts(self, size: int, capacity: int | None) -> None:
        require, dropped = self._checks.require, self._state["dropped"]
        if capacity is not None:
            require("counts", size <= capacity, f"{size:,} records in a capacity of {capacity:,}")
        # It may pass `added`, which starts again after a resume without the buffer.
        require("counts", dropped >= 0, f"dropped is {dropped:,}")
        most, waiting = self._subject.num_envs * (self._subject.n_step - 1), len(self._waiting)
        require("counts", waiting <= most, f"{waiting:,} open n-step windows, of at most {most:,}")

    def _check_priorities(self, size: int) -> None:
        if (masses := self._state.get("priorities/masses")) is not None:
            fault = f"{len(masses):,} priorities for {size:,} records"
            self._checks.require("counts", len(masses) == size, fault)
            unusable = ~(np.isfinite(masses) & (masses > 0))
            self._checks.rows("priority", 0, unusable, lambda row: f"its mass is {masses[row]:g}")

    def _samples(self, size: int) -> list[Sample]:
        scores = self._subject.scores("buffer")
        blocks = (
            (start, rows["reward"], rows["terminated"] | rows["truncated"])
            for start, rows in self._pages()
        )
        wanted = sorted({*(scores or worth_seeing(size, blocks)), *self._checks.positions()})
        starts, samples = self._state["pages"], []
        for position in wanted:
            start = starts[np.searchsorted(starts, self._first + position, "right") - 1]
            rows, index = self._page(start), self._first + position - start
            if 0 <= index < len(rows["action"]):
                row = {name: column[index] for name, column in rows.items()}
                score = scores.get(position)
                samples.append(sample_of(position, row, score, self._subject, self._frames))
        return samples

    def _own_remarks(self, size: int) -> Iterator[Remark]:
        if not size:
            why = ": this agent empties it each time that it learns" * self._subject.drains
            yield Remark("empty", f"The buffer is empty{why}.")
        if more := sorted({n.split("/")[0] for n in self._state if not _KNOWN.fullmatch(n)}):
            yield Remark(
                "unread", f"The buffer also stores {', '.join(more)}, which is not checked."
            )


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


def sample_of(
    position: int,
    row: Columns,
    scores: Array | None,
    subject: Subject,
    frames: SavedFrames | None = None,
) -> Sample:
    action = int(row["action"])
    # A bandit's row is a whole episode, so these say nothing.
    idle = () if subject.sequential else ("next_observation", "discount", "terminated", "truncated")
    fields = {name: value for name, value in row.items() if name not in ("action", *idle)}
    pictures = {n: frames.stack(int(fields.pop(n))) for n in STACKS if frames and n in fields}
    actions = range(subject.num_actions) if subject.num_actions else [action]
    return Sample(
        position=position,
        action=action,
        action_name=subject.action_name(action),
        values={name: value.item() for name, value in fields.items() if not value.ndim},
        vectors={name: one.flatten() for name, one in fields.items() if one.ndim and one.size},
        pictures=pictures,
        scores={} if scores is None else dict(zip(actions, scores.tolist(), strict=False)),
    )
